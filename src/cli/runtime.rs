//! The options for tasks with an image, which `run` and `serve` share. Each is also a setting.

use crate::config::{Assignment, RawSettings, Source};

#[derive(Debug, clap::Args)]
pub(super) struct RuntimeOptions {
    /// A folder in which tasks may have inputs and outputs. Repeat it for more
    #[arg(long, value_name = "DIR")]
    allow_path: Vec<String>,

    /// What runs executors: podman, docker, apptainer, or host, which is bubblewrap over this
    /// machine's own programs, whatever the image [default: the first of the three that works]
    #[arg(long, value_name = "NAME")]
    runtime: Option<String>,
}

impl RuntimeOptions {
    pub(super) fn added_to(&self, raw_settings: RawSettings) -> RawSettings {
        let paths = (!self.allow_path.is_empty()).then(|| self.allow_path.clone().into());
        let options: [(_, _, Option<toml::Value>); _] = [
            ("allow-path", "runner.allow_paths", paths),
            ("runtime", "runner.runtime", self.runtime.clone().map(Into::into)),
        ];
        let assignments = options.into_iter().filter_map(|(name, key, value)| {
            Some(Assignment { key: key.to_owned(), value: value?, source: Source::Option(name) })
        });
        assignments.fold(raw_settings, RawSettings::with)
    }
}
