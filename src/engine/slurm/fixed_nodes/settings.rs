//! The `engine.slurm.*` settings.

use std::path::PathBuf;

/// The options that snugfit gives itself, or that would make a job something else than one task.
const OWN_OPTIONS: [&str; 12] = [
    "--partition",
    "--job-name",
    "--chdir",
    "--output",
    "--error",
    "--cpus-per-task",
    "--mem",
    "--mem-per-cpu",
    "--nodes",
    "--ntasks",
    "--array",
    "--wrap",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FixedNodeSettings {
    /// An absolute path, which is the same on the nodes.
    pub shared_dir: Option<PathBuf>,
    /// With none, jobs go to Slurm's default partition.
    pub partitions: Vec<String>,
    pub account: Option<String>,
    pub options: Vec<String>,
    /// Shell text that each job runs first.
    pub job_setup: Option<String>,
    /// A folder of each node.
    pub scratch_dir: Option<PathBuf>,
}

impl FixedNodeSettings {
    /// Reads `engine.slurm.options`, which is quoted as in a shell.
    pub(crate) fn read_options(text: &str) -> Result<Vec<String>, String> {
        let options = shlex::split(text).ok_or("a quote is not closed")?;
        for option in &options {
            let name = option.split('=').next().unwrap_or_default();
            if !name.starts_with("--") {
                return Err(format!("`{option}` is not a long option; write it as in --qos=long"));
            }
            if OWN_OPTIONS.contains(&name) {
                return Err(format!(
                    "snugfit sets {name} itself, from the task or from engine.slurm.partition"
                ));
            }
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_keep_their_commas_and_quotes_and_cannot_replace_snugfits_own() {
        let read = FixedNodeSettings::read_options;
        assert_eq!(
            read("--exclude=a,b --comment='x y'").unwrap(),
            ["--exclude=a,b", "--comment=x y"]
        );
        for (text, fault) in [("-p long", "long option"), ("--mem=1G", "--mem"), ("--a='", "quote")]
        {
            assert!(read(text).unwrap_err().contains(fault), "{text}");
        }
    }
}
