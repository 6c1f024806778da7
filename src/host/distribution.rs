//! The Linux distributions of which every cloud has a stock image, with a Slurm that will do.

use std::fs;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub(crate) enum Distribution {
    #[strum(to_string = "Debian 12")]
    Debian12,
    #[strum(to_string = "Debian 13")]
    Debian13,
    /// The default for the user's own engine.
    #[default]
    #[strum(to_string = "Ubuntu 24.04")]
    Ubuntu2404,
    #[strum(to_string = "Ubuntu 26.04")]
    Ubuntu2604,
}

impl Distribution {
    pub(crate) fn of_this_machine() -> Option<Self> {
        Self::in_release(&fs::read_to_string("/etc/os-release").ok()?)
    }

    fn in_release(os_release: &str) -> Option<Self> {
        let value = |key: &str| {
            let value = os_release.lines().find_map(|line| line.strip_prefix(key))?;
            Some(value.trim().trim_matches(['"', '\'']))
        };
        match (value("ID=")?, value("VERSION_ID=")?) {
            ("debian", "12") => Some(Self::Debian12),
            ("debian", "13") => Some(Self::Debian13),
            ("ubuntu", "24.04") => Some(Self::Ubuntu2404),
            ("ubuntu", "26.04") => Some(Self::Ubuntu2604),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_or_unreleased_distribution_has_no_stock_image() {
        for (text, expected) in [
            ("VERSION_ID=\"13\"\nID=debian\n", Some(Distribution::Debian13)),
            ("VERSION_ID=\"24.04\"\nID=ubuntu\nID_LIKE=debian\n", Some(Distribution::Ubuntu2404)),
            ("ID=pop\nID_LIKE=\"ubuntu debian\"\nVERSION_ID=\"24.04\"\n", None),
            ("ID=debian\nVERSION_CODENAME=forky\n", None),
        ] {
            assert_eq!(Distribution::in_release(text), expected, "{text}");
        }
    }
}
