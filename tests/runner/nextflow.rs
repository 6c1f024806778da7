//! Tasks in the shape that Nextflow's plugin nf-ga4gh gives them.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use crate::{
    mock::isolate,
    servers::{Moto, answer, gcs_and_azure_bench, listen},
    support::{Bench, Ended, staged},
};

const WORK: &str = "data/work/ab/12";
const DECLARED: [&str; 4] = [".command.out", ".command.err", ".command.log", ".exitcode"];

/// An output that starts with `dir:` has `type: 'dir'`. Each input's name comes with its URL.
fn task(work: &str, inputs: &[(&str, String)], outputs: &[&str]) -> Value {
    let file =
        |name: &str| json!({"url": format!("{work}/{name}"), "path": format!("/work/{name}")});
    let own = [".command.sh", ".command.run"].map(|name| (name, format!("{work}/{name}")));
    let inputs = own.iter().chain(inputs).map(|(name, url)| {
        let file_type =
            if fs::metadata(url).is_ok_and(|it| it.is_dir()) { "DIRECTORY" } else { "FILE" };
        json!({"url": url, "path": format!("/work/{name}"), "type": file_type})
    });
    let outputs = outputs.iter().map(|name| {
        let (name, file_type) =
            name.strip_prefix("dir:").map_or((*name, "FILE"), |it| (it, "DIRECTORY"));
        let mut output = file(name);
        output["type"] = json!(file_type);
        if name.contains(['*', '?']) {
            (output["url"], output["path_prefix"]) = (json!(work), json!("/work"));
        }
        output
    });
    let line = "bash /work/.command.run 2>&1 | tee /work/.command.log";
    json!({
        "name": "NFCORE_RNASEQ:ALIGN:SORT (sample 1)",
        "inputs": inputs.collect::<Vec<_>>(),
        "outputs": DECLARED.map(file).into_iter().chain(outputs).collect::<Vec<_>>(),
        "executors": [{"workdir": "/work", "command": ["bash", "-o", "pipefail", "-c", line]}],
    })
}

/// A task with the inputs `s1.bam` and `in/s2.bam`, and the folder `index`.
fn local_task(bench: &Bench, script: &str, outputs: &[&str]) -> Value {
    bench.write(&format!("{WORK}/.command.sh"), script);
    bench.write(&format!("{WORK}/.command.run"), include_str!("nextflow/wrapper.sh"));
    bench.write("data/reads.bam", "reads");
    bench.write("data/index/genome.idx", "index");
    let url = |name: &str| bench.path(name).display().to_string();
    let inputs =
        [("s1.bam", "data/reads.bam"), ("in/s2.bam", "data/reads.bam"), ("index", "data/index")];
    task(&url(WORK), &inputs.map(|(name, from)| (name, url(from))), outputs)
}

/// The files and empty folders in the work folder, other than Nextflow's own.
fn stored(bench: &Bench) -> Vec<String> {
    let top = bench.path(WORK);
    let entries =
        walkdir::WalkDir::new(&top).min_depth(1).sort_by_file_name().into_iter().flatten();
    let paths =
        entries.filter(|it| fs::read_dir(it.path()).map_or(true, |mut it| it.next().is_none()));
    let names = paths.map(|it| it.path().strip_prefix(&top).expect("a path").display().to_string());
    names.filter(|name| !name.starts_with(".command.") && name != ".exitcode").collect()
}

/// Stages a task in, creates these files (or folders, if they end in a slash), and stages it out.
fn make(bench: &Bench, task: Value, names: &[&str]) -> Ended {
    bench.stage_in(task).exited(0);
    for name in names.iter().chain(&DECLARED) {
        match staged(&format!("/work/{name}")) {
            folder if name.ends_with('/') => {
                fs::create_dir_all(bench.path(&folder)).expect("a folder")
            }
            file => bench.write(&file, name),
        }
    }
    bench.stage("out")
}

#[test]
fn every_form_of_name_and_glob_is_stored() {
    // Each case has the declared output, the files that must be stored, and other files that are
    // made.
    let cases: [(&str, &[&str], &[&str]); 24] = [
        ("s.bam.{crai,csi,bai}", &["s.bam.bai", "s.bam.csi"], &["s.bam.tbi"]),
        ("{a,b/c}/*.txt", &["a/1.txt", "b/c/2.txt"], &["b/3.txt"]),
        ("{a,b/c}/x.txt", &["a/x.txt", "b/c/x.txt"], &["b/x.txt"]),
        ("*.f{,ast}q{.gz,}", &["r.fastq.gz", "r.fq"], &["r.fa"]),
        ("r_[12].fq", &["r_1.fq", "r_2.fq"], &["r_3.fq"]),
        ("*[!0-9].log", &["a.log"], &["a1.log"]),
        ("r?.fq", &["r1.fq"], &["r12.fq"]),
        ("**.vcf", &["a.vcf", "d/e/b.vcf"], &["d/c.txt"]),
        ("out/**", &["out/.hidden", "out/d/a", "out/none"], &["other"]),
        ("out/**/*.png", &["out/.d/a.png", "out/d/e/b.png"], &["out/d/c.txt"]),
        ("qc**html", &["qc/d/a.html", "qc.html"], &["a.html"]),
        ("*.cfg", &[".hidden.cfg", "a.cfg"], &[]),
        (".nf*", &[".nfrc"], &["nf"]),
        ("*_fastqc", &["a_fastqc/d/1"], &["b"]),
        ("dir:*_out", &["a_out/1"], &["b_out"]),
        ("dir:plots", &["plots/1.png"], &[]),
        ("plots/", &["plots/1.png"], &[]),
        ("./d/./a b#%20.txt", &["d/a b#%20.txt"], &["d/other"]),
        ("my dir/* (1).{txt,tsv}", &["my dir/é (1).tsv"], &[]),
        (r"s\[1\].bam", &["s[1].bam"], &["s2.bam"]),
        (r"what\?", &["what?"], &["whats"]),
        ("x[1].txt", &["x[1].txt"], &[]),
        ("{id}[a.txt", &["{id}[a.txt"], &[]),
        ("optional.{a,b}", &[], &["optional.c"]),
    ];
    for (declared, expected, others) in cases {
        let bench = Bench::new();
        make(&bench, local_task(&bench, "", &[declared]), &[expected, others].concat()).exited(0);
        assert_eq!(stored(&bench), expected, "{declared}");
    }
}

#[test]
fn a_list_of_endings_may_be_longer_than_a_name() {
    let bench = Bench::new();
    let endings: Vec<_> = (0..100).map(|number| format!("e{number}")).collect();
    let declared = format!("*.{{{}}}", endings.join(","));
    make(&bench, local_task(&bench, "", &[&declared]), &["a.e99"]).exited(0);
    assert_eq!(stored(&bench), ["a.e99"]);
}

#[test]
fn the_files_that_the_plugin_forgets_are_stored_where_they_exist() {
    let bench = Bench::new();
    let ended = make(&bench, local_task(&bench, "", &[]), &[".command.env"]);
    assert_eq!(ended.exited(0).report["notes"], json!([]));
    assert_eq!(bench.read(&format!("{WORK}/.command.env")), ".command.env");
    make(&bench, local_task(&bench, "", &[]), &[".command.trace"]).exited(0);
    assert_eq!(bench.read(&format!("{WORK}/.command.trace")), ".command.trace");
}

#[test]
fn only_the_work_folder_is_made_beforehand() {
    let bench = Bench::new();
    let outputs = ["snap/*", "dir:plots", "qc/report.html", "{a,b}/x"];
    bench.stage_in(local_task(&bench, "", &outputs)).exited(0);
    let expected = [".command.run", ".command.sh", "in", "index", "s1.bam"];
    assert_eq!(bench.names(&staged("/work")), expected);
}

#[test]
fn a_glob_leaves_out_unchanged_inputs_and_a_name_does_not() {
    let cases: [(&str, &[&str], &[&str]); 7] = [
        ("*.bam", &["sorted.bam"], &["sorted.bam"]),
        ("**.bam", &[], &[]),
        ("*.bam", &["s1.bam"], &["s1.bam"]),
        ("ind*", &[], &[]),
        ("ind*", &["index/more"], &["index/genome.idx", "index/more"]),
        ("index/*.idx", &[], &["index/genome.idx"]),
        ("s1.bam", &[], &["s1.bam"]),
    ];
    for (declared, made, expected) in cases {
        let bench = Bench::new();
        make(&bench, local_task(&bench, "", &[declared]), made).exited(0);
        assert_eq!(stored(&bench), expected, "{declared} after {made:?}");
    }
}

#[test]
fn a_tag_stands_in_for_include_inputs() {
    for (processes, expected) in
        [("ORT, ALIGN", &[][..]), ("INDEX, SORT", &["s1.bam"]), ("true", &["s1.bam"])]
    {
        let bench = Bench::new();
        let mut task = local_task(&bench, "", &["*.bam"]);
        task["tags"] = json!({"include_inputs": processes});
        let notes = make(&bench, task, &[]).exited(0).report["notes"].to_string();
        assert_eq!(stored(&bench), expected);
        assert_eq!(notes.contains("the tag `include_inputs`"), expected.is_empty(), "{notes}");
    }
}

#[test]
fn the_exit_code_does_not_claim_outputs_that_could_not_be_stored() {
    let bench = Bench::new();
    bench.write(&format!("{WORK}/blocked"), "a file");
    make(&bench, local_task(&bench, "", &["blocked/x"]), &["blocked/x"]).failed(&["blocked/x"]);
    let is_stored = |name| bench.path(WORK).join(name).exists();
    assert_eq!([".command.log", ".exitcode"].map(is_stored), [true, false]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_module_runs_in_its_wrapper_with_every_kind_of_output() {
    let bench = Bench::new();
    // Nextflow appends the last part for `env` and `eval` outputs, as for a topic of versions.
    let script = r#"set -C -e -u -o pipefail
        mkdir snap plots empty
        greet > snap/a.txt; cat s1.bam index/genome.idx > sorted.bam; echo p > plots/1.png
        ln -s s1.bam renamed.bam; ln -s "$PWD/plots" linked; ln -s . snap/self; ln -s gone broken.bam
        mv in/s2.bam moved.bam
        echo 'SORT: 1.0' > versions.yml; COUNT=3; echo shown
        cd "$NXF_TASK_WORKDIR"
        echo "COUNT=$COUNT" > .command.env; echo "nxf_out_eval_1=$(bash -c 'echo 1.0')" >> .command.env"#;
    let outputs =
        ["snap/*", "*.bam", "dir:empty", "linked", "versions.yml", "*.none", "absent", "next*"];
    let mut task = local_task(&bench, script, &outputs);
    // A pipeline's `bin` is given file by file, each at the path that it has where Nextflow runs.
    let tool = bench.path("data/work/tmp/bin/greet");
    bench.write("data/work/tmp/bin/greet", "#!/bin/sh\necho hello");
    task["inputs"]
        .as_array_mut()
        .expect("inputs")
        .push(json!({"url": tool, "path": tool, "type": "FILE"}));
    task["executors"][0]["env"] = json!({"REMOTE_BIN": tool.parent()});
    bench.run(task).exited(0);
    let expected = [
        "empty",
        "linked/1.png",
        "moved.bam",
        "renamed.bam",
        "snap/a.txt",
        "sorted.bam",
        "versions.yml",
    ];
    assert_eq!(stored(&bench), expected);
    let read = |name| bench.read(&format!("{WORK}/{name}"));
    assert_eq!(
        ["snap/a.txt", "renamed.bam", "sorted.bam"].map(read),
        ["hello\n", "reads", "readsindex"]
    );
    assert_eq!(
        [".command.env", ".command.out", ".command.log", ".command.trace", ".exitcode"].map(read),
        ["COUNT=3\nnxf_out_eval_1=1.0\n", "shown\n", "shown\n", "nextflow.trace/v2\n", "0"]
    );
}

#[test]
#[ignore = "needs root, and moto in SNUGFIT_TEST_PYTHON"]
fn the_work_folder_may_be_in_s3() {
    let moto = Moto::start();
    ["w/.command.sh", "w/.command.run", "s1.bam"].iter().for_each(|key| moto.put(key, "x"));
    let outputs = ["*.bam", "./s.bam.{bai,csi}", "{a,b/c}/x", "./plain", "empty"];
    let task = task("s3://box/w", &[("s1.bam", "s3://box/s1.bam".to_owned())], &outputs);
    make(&moto.bench(), task, &["s.bam", "s.bam.csi", "b/c/x", "plain", "empty/", ".command.env"])
        .exited(0);
    let own = [
        ".command.env",
        ".command.err",
        ".command.log",
        ".command.out",
        ".command.run",
        ".command.sh",
    ];
    let made = [".exitcode", "b/c/x", "empty/", "plain", "s.bam", "s.bam.csi"];
    let expected: Vec<_> = own.iter().chain(&made).map(|name| format!("w/{name}")).collect();
    assert_eq!(moto.keys()[1..], expected);
}

#[test]
#[ignore = "needs root"]
fn an_azure_url_may_start_with_its_account() {
    isolate();
    let lines = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&lines);
    let bench = gcs_and_azure_bench(listen(move |request| {
        seen.lock().expect("a lock").push(request.line().replace(" HTTP/1.1", ""));
        match request.line().contains(" /dir/") {
            true => answer("404 Not Found", "", b"<Error><Code>ContainerNotFound</Code></Error>"),
            false => answer(
                "200 OK",
                "etag: \"1\"\r\nlast-modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n",
                b"",
            ),
        }
    }));
    for (folder, expected) in [
        ("az://lab/box/d", &["GET /box/d/in", "PUT /box/d/out"][..]),
        ("az://box/lab", &["GET /box/lab/in", "PUT /box/lab/out"]),
        // This container has the account's name.
        ("az://lab/dir", &["GET /dir/in", "GET /lab/dir/in", "PUT /dir/out", "PUT /lab/dir/out"]),
    ] {
        let file = |name| json!([{"path": "/x", "url": format!("{folder}/{name}")}]);
        bench.stage_in(json!({"inputs": file("in"), "outputs": file("out")})).exited(0);
        bench.stage("out").exited(0);
        assert_eq!(std::mem::take(&mut *lines.lock().expect("a lock")), expected);
    }
}
