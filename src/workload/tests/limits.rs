use super::*;

#[test]
fn endless_input_is_refused() {
    assert_has(&refusal(io::repeat(0)), "not UTF-8 text");
    let endless_row = "name,cpus\n".as_bytes().chain(io::repeat(b'a'));
    assert_has(&refusal(endless_row), "line 2: the row is longer than the limit of 1 MiB");
    let endless_cell = "name,cpus\n\"".as_bytes().chain(io::repeat(b'\n'));
    assert_has(&refusal(endless_cell), "a quote that is never closed");
}

#[test]
fn input_past_the_size_limit_is_an_error_rather_than_cut_short() {
    let read = |size| io::read_to_string(Limited::new(io::repeat(b'a').take(size), Bytes::mib(1)));
    assert_eq!(read(1 << 20).unwrap().len(), 1 << 20);
    assert_has(&read((1 << 20) + 1).unwrap_err().to_string(), "larger than the limit of 1 MiB");
}

#[test]
fn absurd_amounts_are_refused() {
    for (text, cause) in [
        ("count\n60000000\n60000000", "line 3, column `count`: more tasks in all than the limit"),
        ("count\n2\n18446744073709551615", "more tasks in all than the limit"),
        ("cpus\n1e7", "over the limit of 1000000"),
        ("memory_gb\n8589934592", "check its unit"),
        ("duration\n99999999h", "over the limit of 3650d"),
    ] {
        assert_has(&refusal(text.as_bytes()), cause);
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let samples = [
        "name;count;memory (GB);duration;command\n\"a-1\";1.000;1,5;1-0:01:02;\"x\ny\"\nsum;1;2;;",
        "tag,name,status,submit,realtime,%cpu\na,b,P (a,b),FAILED,2024-01-02 03:04:05.678,1s,9%",
        r#"[{"name":"'J' a.1 kind-J","resources":{"ram_gb":1.5e0},"executors":[{"command":["a"]}]}]"#,
    ];
    let pieces =
        ["\"", ",", ";", "\n", "\r", " ", ".", "é", "\u{a0}", "#", "e99", "-", "9999999999"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for sample in samples.iter().cycle().take(300) {
        let mut text: Vec<_> = sample.chars().map(String::from).collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text[at] = pieces[random.usize(..pieces.len())].into();
        }
        if let Ok(read) = try_read(text.concat().as_bytes(), &TaskDefaults::default()) {
            assert_eq!(read.tasks.len(), read.details.len());
            accepted += 1;
        }
    }
    assert!(accepted > 0);
}
