//! Each workflow engine's configuration for an installation on AWS.

use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Engine {
    pub name: &'static str,
    /// The name of the file that `config` is saved as.
    pub file: Option<&'static str>,
    pub config: Option<String>,
    pub command: String,
}

/// They are those of docs/reference/workflow-engines.md, with the work in the bucket.
pub(super) fn engines(bucket: &str, region: &str) -> [Engine; 4] {
    let nextflow = format!(
        "process.executor = 'tes'
process.scratch = false
executor.queueSize = 1000
tes.endpoint = 'http://127.0.0.1:8000/ga4gh/tes'
tes.oauthToken = System.getenv('SNUGFIT_TOKEN')
workDir = 's3://{bucket}/nextflow'
aws.region = '{region}'"
    );
    let cromwell = format!(
        r#"include required(classpath("application"))
docker.hash-lookup.enabled = false
aws {{ application-name = cromwell, region = "{region}", auths = [{{ name = default, scheme = default }}] }}
engine.filesystems.s3.auth = default
backend.default = snugfit
backend.providers.snugfit {{
  actor-factory = "cromwell.backend.impl.tes.TesBackendLifecycleActorFactory"
  config {{
    endpoint = "http://127.0.0.1:8000/ga4gh/tes/v1/tasks"
    bearer-token = ${{SNUGFIT_TOKEN}}
    root = "s3://{bucket}/cromwell-executions"
    filesystems.s3.auth = default
    dockerRoot = "/cromwell-executions"
    poll-backoff {{ min: "1 second", max: "5 seconds", multiplier: 1.1, randomization-factor: 0.1 }}
  }}
}}"#
    );
    let with_file = |name, file, config, command: &str| Engine {
        name,
        file: Some(file),
        config: Some(config),
        command: command.to_owned(),
    };
    let without_file = |name, command| Engine { name, file: None, config: None, command };
    [
        with_file(
            "Nextflow",
            "snugfit.config",
            nextflow,
            "NXF_PLUGINS_DEFAULT=nf-ga4gh,nf-amazon nextflow run PIPELINE -c snugfit.config",
        ),
        with_file(
            "Cromwell",
            "cromwell.conf",
            cromwell,
            "java -Dconfig.file=cromwell.conf -jar cromwell.jar run workflow.wdl --inputs inputs.json",
        ),
        without_file(
            "Snakemake",
            format!(
                "snakemake --executor tes --tes-url http://127.0.0.1:8000 --tes-token \
                 \"$SNUGFIT_TOKEN\" --jobs 100 \\\n  --default-storage-provider s3 \
                 --default-storage-prefix s3://{bucket}"
            ),
        ),
        without_file(
            "Toil",
            format!(
                "# Its job store needs further permissions: see docs/reference/up.md.\n\
                 toil-cwl-runner --batchSystem tes --tesEndpoint http://127.0.0.1:8000 --tesUser \
                 toil --tesPassword \"$SNUGFIT_TOKEN\" \\\n  --jobStore aws:{region}:JOB-STORE \
                 --disableCaching --no-container --outdir out workflow.cwl job.json"
            ),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_but_the_storage_is_as_the_manual_has_it() {
        let page = include_str!("../../../docs/reference/workflow-engines.md");
        for Engine { name, file, config, command } in engines("my-bucket", "eu-west-1") {
            let Some((file, config)) = file.zip(config) else {
                let first = command.lines().find(|line| !line.starts_with('#')).unwrap();
                assert!(page.contains(first), "{name}: {first}");
                continue;
            };
            let (_, block) = page.split_once(&format!("title=\"{file}\"\n")).unwrap();
            let lines = block.lines().take_while(|line| *line != "```").map(str::trim);
            let is_kept =
                |line: &&str| !["#", "//", "root ="].iter().any(|it| line.starts_with(it));
            lines.filter(is_kept).for_each(|line| assert!(config.contains(line), "{name}: {line}"));
        }
    }
}
