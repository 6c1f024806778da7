//! The script that a node runs as root at its first boot.

mod programs;

use std::{collections::BTreeMap, fs::File, path::Path, time::Duration};

use crate::{
    catalog::{Catalog, EngineKind, NodeType, Provider},
    cloud::{AccountSettings, Fault, family},
    config::{NodeSettings, Settings},
    engine::kubernetes_settings::KubernetesSettings,
    model::{Backing, CloudError, Launch, Market, NodeId},
    protocol::node::token,
    units::{Arch, Bytes, Gpus},
};

/// Longer than any cloud's name for a zone.
const LONGEST_ZONE: usize = 64;
const STEPS: &str = include_str!("boot.sh");
/// The lines that end with this are left out under any other engine.
const OWN_SLURM_MARK: &str = " # For snugfit's own Slurm.";

/// All that the scripts of one server's nodes are made from.
pub(crate) struct BootScripts {
    /// None for the local cloud.
    provider: Option<Provider>,
    loop_files: String,
    cluster: String,
    store_id: String,
    pub(super) deadline: Duration,
    server_url: String,
    node: NodeSettings,
    catalog: Catalog,
    engine: EngineKind,
    /// The volume of a node on whose shared scratch no task was planned.
    least_volume: Option<Bytes>,
    kubernetes: Option<KubernetesSettings>,
    /// Under snugfit's own Slurm, the programs that a node installs if it lacks them.
    programs: Option<String>,
    /// Nodes with GPUs would have no driver, without which they cannot join snugfit's own Slurm.
    lacks_gpu_driver: bool,
}

impl BootScripts {
    /// In bytes. AWS has the tightest limit on user data.
    pub(crate) const LARGEST_SCRIPT: usize = 16 * 1024;

    /// Refuses settings with which some node could not boot. `loop_files` is the folder of the
    /// local cloud's volumes, and other clouds ignore it.
    pub(crate) fn new(
        settings: &Settings,
        store_id: &str,
        loop_files: &Path,
    ) -> Result<Self, Fault> {
        let url = settings.node.server_url.as_ref().ok_or_else(|| Fault {
            problem: "server.url is not set, so nodes could not find the server".to_owned(),
            cure: "set it to the https:// address at which they reach it".to_owned(),
        })?;
        let boot = Self {
            provider: settings.account.as_ref().map(AccountSettings::provider),
            loop_files: loop_files.display().to_string(),
            cluster: settings.cluster.clone(),
            store_id: store_id.to_owned(),
            deadline: settings.control.boot_deadline,
            server_url: url.as_str().trim_end_matches('/').to_owned(),
            node: settings.node.clone(),
            catalog: settings.catalog.clone(),
            engine: settings.policy.engine,
            least_volume: (settings.catalog.volume_type())
                .round_up(settings.policy.engine.volume_for(settings.policy.least_scratch))
                .filter(|_| settings.policy.least_scratch > Bytes::ZERO),
            kubernetes: (settings.policy.engine == EngineKind::Kubernetes)
                .then(|| settings.kubernetes.clone()),
            programs: settings.own_slurm.map(|_| {
                let (runtime, backend) = (settings.runner.runtime, settings.control.growth.backend);
                programs::needed(runtime, backend, rustix::process::geteuid().is_root()).join(",")
            }),
            lacks_gpu_driver: settings.own_slurm.is_some()
                && settings.node.setup_script.is_none()
                && settings.account.as_ref().is_some_and(AccountSettings::has_no_gpu_image),
        };
        match boot.largest() {
            ..=Self::LARGEST_SCRIPT => Ok(boot),
            size => Err(Fault {
                problem: format!(
                    "a node's boot script would take {size} bytes, and clouds accept \
                     {}",
                    Self::LARGEST_SCRIPT
                ),
                cure: format!(
                    "take {} bytes out of node.setup_script, engine.join_script and \
                     server.ca_file: put the rest in the image, or have the script fetch it",
                    size - Self::LARGEST_SCRIPT
                ),
            }),
        }
    }

    /// Whether nodes of this architecture would find a snugfit to download.
    pub(crate) fn check_binary(&self, arch: Arch) -> Result<(), Fault> {
        let problem = match self.node.binary(arch).map(|file| (file, File::open(file))) {
            Some((_, Ok(_))) => return Ok(()),
            Some((file, Err(error))) => format!("cannot read {}: {error}", file.display()),
            None => format!("there is no snugfit for {arch} nodes to download"),
        };
        let cure =
            format!("set node.binaries to {arch}=FILE, or take {arch} out of fleet.architectures");
        Err(Fault { problem, cure })
    }

    /// Refuses every type of an architecture that has no binary, and GPUs that would have no driver.
    pub(super) fn check_type(&self, name: &str) -> Result<(), CloudError> {
        let Some(&NodeType { arch, gpus, .. }) = self.catalog.node_type(name) else {
            return Ok(());
        };
        if self.lacks_gpu_driver && gpus > Gpus::ZERO {
            return Err(CloudError::TypeRefused {
                message:
                    "stock images have no GPU driver; set an image that has one, or install it \
                          in node.setup_script"
                        .to_owned(),
                family: family("the types with GPUs", &self.catalog, |it| it.gpus > Gpus::ZERO),
            });
        }
        self.check_binary(arch).map_err(|fault| CloudError::TypeRefused {
            message: fault.to_string(),
            family: family(arch.to_string(), &self.catalog, |it| it.arch == arch),
        })
    }

    /// The most bytes that the script of any launch can take.
    pub(crate) fn largest(&self) -> usize {
        let types = self.catalog.node_types().iter();
        let length = |it: &&NodeType| assignments(&of_type(it), "").len();
        let launch = Launch {
            node: NodeId(u64::MAX),
            node_type: types.max_by_key(length).map(|it| it.name.clone()).unwrap_or_default(),
            market: Market::Spot,
            max_spot_price: None,
            zone: Some("z".repeat(LONGEST_ZONE)),
            scratch: None,
            swap: None,
        };
        self.script(&launch, &token::for_joining("", launch.node)).len()
    }

    pub(super) fn script(&self, launch: &Launch, join_token: &str) -> String {
        let mut exported =
            self.catalog.node_type(&launch.node_type).map(of_type).unwrap_or_default();
        exported.extend([
            ("SNUGFIT_NODE", launch.node.to_string()),
            ("SNUGFIT_MARKET", launch.market.to_string()),
            ("SNUGFIT_ZONE", launch.zone.clone().unwrap_or_default()),
            ("SNUGFIT_CLOUD", self.provider.map_or("local".to_owned(), |it| it.to_string())),
            ("SNUGFIT_CLUSTER", self.cluster.clone()),
            ("SNUGFIT_SERVER_URL", self.server_url.clone()),
        ]);
        if let Some(kubernetes) = &self.kubernetes {
            let node_type = self.catalog.node_type(&launch.node_type);
            let options =
                kubernetes.kubelet_options(&self.cluster, &self.store_id, launch, node_type);
            exported
                .extend(["SNUGFIT_NODE_LABELS", "SNUGFIT_NODE_TAINTS"].into_iter().zip(options));
        }
        let is_least = matches!(launch.scratch.map(|it| it.backing), Some(Backing::Volume(volume)) if Some(volume.size) <= self.least_volume);
        let orphan = |limit: Duration| limit.as_secs().max(1).to_string();
        let mut private = BTreeMap::from([
            ("orphan", self.node.orphan_limit.map(orphan).unwrap_or_default()),
            ("engine", self.engine.to_string()),
            ("is_least", u8::from(is_least).to_string()),
            ("deadline", self.deadline.as_secs().max(1).to_string()),
            ("token", join_token.to_owned()),
            ("authority", self.node.authority.clone().unwrap_or_default()),
            ("setup", self.node.setup_script.clone().unwrap_or_default()),
            ("join", self.node.join_script.clone().unwrap_or_default()),
        ]);
        private.extend(self.programs.clone().map(|programs| ("programs", programs)));
        // Only a spot node has a reason to call its metadata service.
        let options = match (self.provider, launch.market) {
            (None, _) => format!("--loop-files {}", quoted(&self.loop_files)),
            (Some(provider), Market::Spot) => format!("--cloud {provider}"),
            _ => String::new(),
        };
        format!(
            "#!/bin/bash\n{}{}agent=({options})\n{}\n",
            assignments(&exported, "export "),
            assignments(&private, ""),
            compact(STEPS, self.programs.is_some())
        )
    }
}

/// snugfit's own script without its comments and indentation, which would take the room of
/// the user's scripts.
fn compact(script: &str, is_own_slurm: bool) -> String {
    let lines = script.lines().map(str::trim_start);
    let lines = lines.filter(|line| is_own_slurm || !line.ends_with(OWN_SLURM_MARK));
    let lines = lines.map(|line| line.trim_end_matches(OWN_SLURM_MARK));
    let is_code = |line: &&str| !line.is_empty() && !line.starts_with("# ");
    lines.filter(is_code).collect::<Vec<_>>().join("\n")
}

fn of_type(node_type: &NodeType) -> BTreeMap<&'static str, String> {
    BTreeMap::from([
        ("SNUGFIT_NODE_TYPE", node_type.name.clone()),
        ("SNUGFIT_ARCH", node_type.arch.to_string()),
        ("SNUGFIT_GPUS", node_type.gpus.to_string()),
    ])
}

fn assignments(values: &BTreeMap<&str, String>, keyword: &str) -> String {
    values.iter().map(|(name, value)| format!("{keyword}{name}={}\n", quoted(value))).collect()
}

/// Quotes `text` for the shell. Within single quotes, only the quote itself is special.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Output, Stdio},
    };

    use super::*;
    use crate::config::{Assignment, Purpose, Source, assemble};

    const AWKWARD: &str = "echo 'it'\\''s' \"$HOME\" `id` $(exit 1) \\\n\u{201c}é\u{201d}\nEOF\n'";

    fn boot(setup_script: &str) -> Result<BootScripts, Fault> {
        let values = [
            ("cloud.provider", "aws"),
            ("server.url", "https://server.test:8000/"),
            ("node.setup_script", setup_script),
            ("engine.join_script", "#!/bin/sh\r\ntrue\r\n"),
        ];
        let assignments = values.map(|(key, value)| Assignment {
            key: key.to_owned(),
            value: value.into(),
            source: Source::Set,
        });
        let settings = assemble(Purpose::Estimate, None, assignments.into()).unwrap();
        BootScripts::new(&settings, "", Path::new(""))
    }

    fn script(boot: &BootScripts, market: Market) -> String {
        let launch = Launch {
            node: NodeId(7),
            node_type: "m7g.large".to_owned(),
            market,
            max_spot_price: None,
            zone: Some("us-east-1a".to_owned()),
            scratch: None,
            swap: None,
        };
        boot.script(&launch, &token::for_joining("secret", launch.node))
    }

    fn pipe(program: &str, text: &str) -> Output {
        let mut command = Command::new(program);
        let mut child =
            command.arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    #[test]
    fn the_users_scripts_stay_text_until_their_turn() {
        let script = script(&boot(AWKWARD).unwrap(), Market::OnDemand);
        // Only the assignments are run: the steps would arm a shutdown of this machine.
        let (values, _) = script.split_once("\nagent=()\n").unwrap();
        let show = r#"printf %s "$setup$join$SNUGFIT_NODE $SNUGFIT_ARCH $SNUGFIT_SERVER_URL""#;
        let shown = pipe("sh", &format!("{values}\n{show}")).stdout;
        assert_eq!(
            String::from_utf8(shown).unwrap(),
            format!(
                "#!/bin/bash -e\n{AWKWARD}\n#!/bin/sh\ntrue\nn7 arm64 https://server.test:8000"
            )
        );
    }

    #[test]
    fn no_gpu_is_bought_for_snugfits_own_slurm_without_a_way_to_a_driver() {
        let is_bought = |node_type, more: &[&str]| {
            let given = [&["cloud.provider=aws", "server.url=https://server.test"], more].concat();
            let given = given.into_iter().map(|it| Assignment::parse(it).unwrap()).collect();
            let settings = assemble(Purpose::Serve, None, given).unwrap();
            let mut boot = BootScripts::new(&settings, "", Path::new("")).unwrap();
            boot.node.binaries.insert(Arch::X86_64, "/bin/sh".into());
            boot.check_type(node_type).is_ok()
        };
        assert!(is_bought("m5.large", &[]) && !is_bought("g4dn.xlarge", &[]));
        for cure in
            ["cloud.aws.gpu_image=ami-01234567", "node.setup_script=driver", "engine.kind=slurm"]
        {
            assert!(is_bought("g4dn.xlarge", &[cure]), "{cure}");
        }
    }

    #[test]
    fn only_a_spot_node_is_told_to_watch_for_a_notice() {
        let boot = boot("true").unwrap();
        assert!(script(&boot, Market::Spot).contains("\nagent=(--cloud aws)\n"));
        assert!(!script(&boot, Market::OnDemand).contains("--cloud"));
    }

    #[test]
    fn scripts_that_would_pass_the_limit_are_refused_with_the_excess() {
        let room = BootScripts::LARGEST_SCRIPT - boot("x").unwrap().largest() + 1;
        assert!(room > 12_000, "{room}");
        let fullest = boot(&"x".repeat(room)).unwrap();
        assert!(script(&fullest, Market::OnDemand).len() <= BootScripts::LARGEST_SCRIPT);
        let fault = boot(&"x".repeat(room + 25)).err().unwrap();
        assert!(fault.cure.starts_with("take 25 bytes out of node.setup_script"), "{fault}");
    }
}
