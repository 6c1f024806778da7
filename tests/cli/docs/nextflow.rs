//! No test runs Nextflow, so its configs are checked for the faults that are known from its source.

use super::page::pages;

#[test]
fn each_config_lifts_the_queues_limit_and_allows_for_a_process_with_no_disk() {
    let mut executors = Vec::new();
    for page in pages() {
        let texts = page.blocks.iter().map(|block| &block.text);
        for config in texts.clone().filter(|text| text.contains("process.executor")) {
            assert!(config.contains("executor.queueSize"), "{config}");
            executors.extend(
                ["tes", "slurm", "k8s"]
                    .into_iter()
                    .find(|it| config.contains(&format!("executor = '{it}'"))),
            );
            if config.contains("executor = 'tes'") {
                assert!(texts.clone().any(|it| it.contains("--allow-path ~/.nextflow/assets")));
            }
        }
        for code in texts.chain(page.spans.iter().map(|span| &span.text)) {
            assert!(!code.contains("task.disk.toMega") || code.contains("task.disk ?"), "{code}");
        }
    }
    executors.sort_unstable();
    assert_eq!(executors, ["k8s", "slurm", "tes"]);
}
