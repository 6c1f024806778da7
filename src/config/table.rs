//! Every setting: its key, its default, its meaning, and how it is applied.

use toml::Value;

use super::{
    aws,
    counts::Counts,
    draft::Draft,
    value::{
        Outcome, add_tags, backend, cloud, cluster_name, cpus, delta, duration, gib, list,
        optional, parsed, paths, port, positive, runtime, switch, task_rules, text, threshold,
        throughput, whole,
    },
};
use crate::{
    cloud::AzureReference,
    engine::{kubernetes_settings::KubernetesSettings, slurm::FixedNodeSettings},
};

pub(super) struct Setting {
    pub key: &'static str,
    pub default: &'static str,
    pub meaning: &'static str,
    pub apply: fn(&mut Draft, &Value) -> Outcome<()>,
}

macro_rules! settings {
    (|$draft:ident, $value:ident| $($key:literal, $default:literal, $meaning:literal => $apply:expr;)*) => {
        pub(super) const SETTINGS: &[Setting] = &[$(Setting {
            key: $key,
            default: $default,
            meaning: $meaning,
            apply: |$draft, $value| {
                $apply;
                Ok(())
            },
        }),*];
    };
}

settings! { |draft, value|
    "cloud.provider", "local for `run`", "Where nodes come from: local, aws, gcp or azure (`--cloud`)"
        => draft.cloud = Some(cloud(value)?);
    "cloud.region", "none", "The cloud's region (`--region`)"
        => draft.region = optional(value, text)?;
    "cloud.tags", "none", "Tags for billing on a paid cloud: a table, or `team=genomics,grant=r01`"
        => add_tags(value, &mut draft.tags)?;
    "cloud.local.disk_delay", "0s", "Makes the local cloud take this long over each volume"
        => draft.local_cloud.disk_delay = duration(value)?;
    "cloud.local.live_resize", "true", "Whether the local cloud enlarges volumes; if not, scratch grows by attaching"
        => draft.local_cloud.live_resize = switch(value)?;
    "cloud.local.isolate", "true", "Whether root gets cgroups and loop devices; if not, plain folders and no limits"
        => draft.local_cloud.isolate = switch(value)?;
    "cloud.aws.profile", "that of `AWS_PROFILE`", "The profile to use. If it is set, keys in the environment are ignored"
        => draft.aws.profile = optional(value, text)?;
    "cloud.aws.image", "the stock image, unless `arm64_image` is set", "The AMI for x86_64 nodes"
        => draft.aws.image = optional(value, aws::image)?;
    "cloud.aws.arm64_image", "the stock image, unless `image` is set", "The AMI for ARM nodes"
        => draft.aws.arm64_image = optional(value, aws::image)?;
    "cloud.aws.gpu_image", "as for other nodes", "The AMI for x86_64 nodes with GPUs"
        => draft.aws.gpu_image = optional(value, aws::image)?;
    "cloud.aws.arm64_gpu_image", "as for other nodes", "The AMI for ARM nodes with GPUs"
        => draft.aws.arm64_gpu_image = optional(value, aws::image)?;
    "cloud.aws.subnets", "the default VPC's", "Where nodes go, in order of preference; give one for each zone"
        => draft.aws.subnets = aws::ids("subnet-", value)?;
    "cloud.aws.security_groups", "the VPC's default", "The ids of the nodes' security groups"
        => draft.aws.security_groups = aws::ids("sg-", value)?;
    "cloud.aws.public_ip", "the subnet's choice", "Whether nodes get a public address"
        => draft.aws.public_ip = optional(value, switch)?;
    "cloud.aws.instance_profile", "none", "The nodes' instance profile, by name or ARN"
        => draft.aws.instance_profile = optional(value, text)?;
    "cloud.aws.containers_use_role", "false", "Whether containers on a node can reach its role and its user data"
        => draft.aws.containers_use_role = switch(value)?;
    "cloud.aws.key_pair", "none", "The name of the key pair for SSH to nodes"
        => draft.aws.key_pair = optional(value, text)?;
    "cloud.aws.boot_disk", "30GiB", "The least size of a node's boot disk; a bare number is GiB"
        => draft.aws.boot_disk = optional(value, gib)?;
    "cloud.aws.kms_key", "the account's default", "The KMS key that encrypts every volume"
        => draft.aws.kms_key = optional(value, text)?;
    "cloud.aws.endpoint", "the region's own", "One URL for all of AWS's services, such as an emulator's"
        => draft.aws.endpoint = optional(value, parsed)?;
    "cloud.aws.metadata_endpoint", "the usual address", "The URL of the instance metadata service"
        => draft.aws.metadata_endpoint = optional(value, parsed)?;
    "cloud.gcp.project", "none", "The id of the project that nodes are made in"
        => draft.gcp.project = optional(value, parsed)?;
    "cloud.gcp.zones", "all of the region's", "The zones to launch in, in order of preference"
        => draft.gcp.zones = list(value)?;
    "cloud.gcp.subnet", "default", "The nodes' subnet: a name, or a path for a Shared VPC"
        => draft.gcp.subnet = parsed(value)?;
    "cloud.gcp.network_tags", "none", "The nodes' network tags, for firewall rules"
        => draft.gcp.network_tags = list(value)?;
    "cloud.gcp.public_ip", "false; true for the stock image under snugfit's own Slurm", "Whether nodes get a public address; without one, the internet takes Cloud NAT"
        => draft.gcp.public_ip = switch(value)?;
    "cloud.gcp.service_account", "none", "The address of the service account that nodes and their tasks run as"
        => draft.gcp.service_account = optional(value, parsed)?;
    "cloud.gcp.image", "the stock image", "The path of the image or image family for x86_64 nodes"
        => draft.gcp.image = optional(value, parsed)?;
    "cloud.gcp.arm64_image", "the stock image", "The same for arm64 nodes"
        => draft.gcp.arm64_image = optional(value, parsed)?;
    "cloud.gcp.gpu_image", "as for other nodes", "The same for x86_64 nodes with GPUs, which need drivers"
        => draft.gcp.gpu_image = optional(value, parsed)?;
    "cloud.gcp.boot_disk", "30GiB", "The size of each node's boot disk; a bare number is GiB"
        => draft.gcp.boot_disk = positive(gib(value)?)?;
    "cloud.gcp.early_spot_notice", "true", "Asks for two minutes' notice before a spot node's shutdown begins"
        => draft.gcp.early_spot_notice = switch(value)?;
    "cloud.gcp.endpoint", "Google's own", "Where every API call goes instead, such as to a proxy or a mock"
        => draft.gcp.endpoint = optional(value, parsed)?;
    "cloud.gcp.metadata_endpoint", "the machine's own", "Where an agent finds the metadata service instead"
        => draft.gcp.metadata_endpoint = optional(value, parsed)?;
    "cloud.azure.subscription", "none", "The id of the [Azure](azure.md) subscription"
        => draft.azure.subscription = optional(value, parsed)?;
    "cloud.azure.resource_group", "none", "Where nodes and volumes are made"
        => draft.azure.resource_group = optional(value, parsed)?;
    "cloud.azure.subnet", "none", "NETWORK/SUBNET in that group, or a subnet's resource id"
        => draft.azure.subnet = optional(value, |it| AzureReference::parse_subnet(&text(it)?))?;
    "cloud.azure.security_group", "none", "A network security group for the nodes, by name or resource id"
        => draft.azure.security_group = optional(value, |it| AzureReference::parse_security_group(&text(it)?))?;
    "cloud.azure.public_ip", "false; true for the stock image under snugfit's own Slurm", "Gives each node a public address, for a subnet with no other way out"
        => draft.azure.public_ip = switch(value)?;
    "cloud.azure.zones", "none", "Zones to try, such as 1,2,3. With none, Azure chooses"
        => draft.azure.zones = list(value)?;
    "cloud.azure.image.x86_64", "the stock image", "PUBLISHER:OFFER:SKU:VERSION, or the id of an image or gallery image"
        => draft.azure.image_x86_64 = optional(value, parsed)?;
    "cloud.azure.image.arm64", "the stock image", "The same for ARM sizes"
        => draft.azure.image_arm64 = optional(value, parsed)?;
    "cloud.azure.image.gen1", "as x86_64", "The same for older sizes, which boot generation 1 images"
        => draft.azure.image_gen1 = optional(value, parsed)?;
    "cloud.azure.boot_disk", "32GiB", "The size of each node's system disk; a bare number is GiB"
        => draft.azure.boot_disk = gib(value)?;
    "cloud.azure.ssh_public_key", "none", "The text of a public key for the login `azureuser`. Azure demands one"
        => draft.azure.ssh_public_key = optional(value, parsed)?;
    "cloud.azure.identity", "none", "A user-assigned managed identity for the nodes, by name or resource id"
        => draft.azure.identity = optional(value, |it| AzureReference::parse_identity(&text(it)?))?;
    "cloud.azure.credential", "auto", "auto, client-secret, workload-identity, managed-identity or cli"
        => draft.azure.credential = parsed(value)?;
    "cloud.azure.endpoint", "https://management.azure.com", "Resource Manager, for another of Azure's clouds"
        => draft.azure.endpoint = parsed(value)?;
    "cloud.azure.prices_endpoint", "https://prices.azure.com", "The Retail Prices API"
        => draft.azure.prices_endpoint = parsed(value)?;
    "cloud.azure.metadata_endpoint", "http://169.254.169.254", "The Instance Metadata Service"
        => draft.azure.metadata_endpoint = parsed(value)?;
    "cloud.local.launcher", "none", "The command that starts and ends the local cloud's nodes for Kubernetes or Slurm"
        => draft.local_cloud.launcher = optional(value, text)?;
    "cloud.azure.live_resize", "false", "Enlarges Azure disks while attached, instead of attaching more"
        => draft.azure.live_resize = switch(value)?;
    "cluster.name", "default", "The ownership tag on a paid cloud. Two servers in one account need different names"
        => draft.cluster = cluster_name(value)?;
    "engine.kind", "local; with a cloud, snugfit's own Slurm", "local, kubernetes, slurm or azure-batch (`--engine`)"
        => draft.policy.engine = parsed(value)?;
    "engine.selector", "all", "The pods that are served, as a label selector, or the Slurm partitions, as a list"
        => draft.selector = Some(text(value)?).filter(|it| !["", "all"].contains(&it.as_str()));
    "engine.join_script", "none", "What a paid cloud's node runs last, to join the engine: shell text, or a `.sh` file"
        => draft.node.join_script = optional(value, text)?;
    "engine.slurm.port", "6817; any free one for `run`", "The port of the controller of snugfit's own Slurm"
        => draft.slurm_port = Some(port(value)?);
    "engine.fixed_nodes", "true with no cloud, or with `engine.slurm.shared_dir`", "Whether TES tasks run on [the cluster's own nodes](../guide/cluster.md) before any is bought"
        => draft.fixed_nodes.is_wanted = Some(switch(value)?);
    "engine.max_pending", "100", "The most jobs that wait in the cluster's own queue at once"
        => draft.fixed_nodes.control.max_pending = positive(whole(value)?)?;
    "engine.slurm.shared_dir", "none", "A folder that this machine and Slurm's own nodes have at the same path"
        => draft.fixed_nodes.slurm.shared_dir = optional(value, text)?.map(Into::into);
    "engine.slurm.partition", "Slurm's default", "The partition of those nodes, or a list"
        => draft.fixed_nodes.slurm.partitions = list(value)?;
    "engine.slurm.account", "the user's default", "The account that jobs on them are charged to"
        => draft.fixed_nodes.slurm.account = optional(value, text)?;
    "engine.slurm.options", "none", "Further long options of `sbatch` for those jobs, quoted as in a shell"
        => draft.fixed_nodes.slurm.options = optional(value, |it| FixedNodeSettings::read_options(&text(it)?))?.unwrap_or_default();
    "engine.slurm.job_setup", "none", "Shell text that each of those jobs runs first, such as `module load apptainer`"
        => draft.fixed_nodes.slurm.job_setup = optional(value, text)?;
    "engine.slurm.scratch_dir", "`TMPDIR` if it has room, else the shared folder", "The folder of each such node in which tasks work"
        => draft.fixed_nodes.slurm.scratch_dir = optional(value, text)?.map(Into::into);
    "engine.kubernetes.context", "the current one", "The kubeconfig's context for [Kubernetes](kubernetes.md)"
        => draft.kubernetes.context = optional(value, text)?;
    "engine.kubernetes.namespace", "the client's own", "Where TES tasks and the agent run"
        => draft.kubernetes.namespace = optional(value, text)?;
    "engine.kubernetes.served_namespaces", "all of them", "The namespaces whose pods get nodes"
        => draft.kubernetes.served_namespaces = list(value)?;
    "engine.kubernetes.image", "none", "snugfit's own image, which runs TES tasks"
        => draft.kubernetes.image = optional(value, text)?;
    "engine.kubernetes.task_account", "the namespace's default", "The service account of TES tasks"
        => draft.kubernetes.task_account = optional(value, text)?;
    "engine.kubernetes.agent_account", "snugfit-agent", "The service account whose pods may take a node over as its agent"
        => draft.kubernetes.agent_account = text(value)?;
    "engine.kubernetes.labels", "none", "Further labels of every node: `key=value`, or a list"
        => draft.kubernetes.labels = KubernetesSettings::read_labels(&list(value)?)?;
    "engine.kubernetes.taints", "none", "Taints of every node: `key=value:NoSchedule`, or a list"
        => draft.kubernetes.taints = list(value)?;
    "engine.kubernetes.claims", "none", "The volume claim that pods mount for an allowed folder: `/data=lab-data`, or a list"
        => draft.kubernetes.claims = KubernetesSettings::read_claims(&list(value)?)?;
    "engine.batch.endpoint", "none", "The address of the [Azure Batch](azure-batch.md) account"
        => draft.batch.endpoint = optional(value, parsed)?;
    "engine.batch.program", "none", "The snugfit that its machines run: an https:// address, or an absolute path on them"
        => draft.batch.program = optional(value, parsed)?;
    "engine.batch.pool", "none", "A pool of your own to use as it is, in place of those that snugfit makes"
        => draft.batch.pool = optional(value, parsed)?;
    "engine.batch.node_agent", "that of Ubuntu 24.04", "The node agent SKU that suits the image"
        => draft.batch.node_agent = optional(value, text)?;
    "engine.batch.poll_interval", "5s", "How often each pool and its tasks are read"
        => draft.batch.poll_interval = positive(duration(value)?)?;
    "node.setup_script", "none", "What it runs first, such as mounts: shell text, or a `.sh` file"
        => draft.node.setup_script = optional(value, text)?;
    "node.binaries", "this program", "The snugfit that nodes download, by architecture: `arm64=FILE`"
        => draft.node.binaries = super::node::binaries(value)?;
    "node.orphan_limit", "15m", "How long an empty node lives without its server"
        => draft.node.orphan_limit = optional(value, |it| positive(duration(it)?))?;
    "server.url", "this machine's own address", "The https:// address at which nodes reach the server"
        => draft.node.server_url = optional(value, super::node::server_url)?;
    "server.ca_file", "the server's own, or else the image's", "A PEM file of the only authorities that nodes trust for that address"
        => draft.ca_file = optional(value, text)?;

    "fleet.catalog", "the cloud's", "local, aws, gcp, azure, or a CSV file (`--catalog`)"
        => draft.catalog = Some(text(value)?);
    "fleet.price_refresh", "6h", "How often a server fetches its cloud's [current prices](prices.md#current-prices), or none"
        => draft.price_refresh = optional(value, |it| positive(duration(it)?))?;
    "fleet.node_types", "every type", "The only types that may be bought (`--node-types`)"
        => draft.policy.node_types = list(value)?;
    "fleet.exclude_node_types", "none", "Types that are never bought (`--exclude-node-types`)"
        => draft.policy.exclude_node_types = list(value)?;
    "fleet.allow", "none", "Kinds of type that are otherwise passed over (`--allow`)"
        => draft.policy.allow = list(value)?;
    "fleet.architectures", "x86_64,arm64", "The architectures for which you have a machine image"
        => draft.policy.architectures = list(value)?;
    "fleet.spot", "false", "Spot nodes for tasks that do not forbid them (`--spot`)"
        => draft.policy.spot = switch(value)?;
    "fleet.prefer", "work", "Buys the lowest price for the [work](prices.md), or the lowest hourly-price (`--prefer`)"
        => draft.policy.prefer = parsed(value)?;
    "fleet.min_nodes", "none", "Nodes that are kept even when idle, by type (`--min-nodes`)"
        => draft.min_nodes = Counts::read(value)?;
    "fleet.max_nodes", "none", "The most nodes, by type (`--max-nodes`)"
        => draft.max_nodes = Counts::read(value)?;
    "fleet.node_storage", "none", "Fixes each node's disk; a bare number is GiB (`--node-storage`)"
        => draft.policy.node_storage = optional(value, gib)?;
    "limits.nodes", "none", "The most nodes in all (a lone `--max-nodes`)"
        => draft.policy.max_nodes = optional(value, whole)?;
    "limits.hourly_cost", "none; $10 when really buying", "The most dollars an hour, with scratch, swap, boot disks and addresses (`--max-hourly-cost`)"
        => draft.policy.max_hourly_cost = optional(value, parsed)?;
    "sizing.enabled", "true where nodes cost money", "Whether tasks [reserve what they use](sizing.md); if not, exactly what they ask for (`--as-requested`)"
        => draft.wants_sizing = Some(switch(value)?);
    "sizing.move_stragglers", "true where nodes cost money", "Whether a [straggler](sizing.md#stragglers) starts again on a small node, rather than keep a large one alive"
        => draft.moves_stragglers = Some(switch(value)?);
    "scale.batch_window", "30s; 0s for `run`", "The longest that a task waits for others to share a node with"
        => draft.control.batch_window = duration(value)?;
    "scale.boot_deadline", "10m", "A node that has not joined by then is deleted. Under Azure Batch the default is 20m"
        => draft.control.boot_deadline = positive(duration(value)?)?;
    "scale.cluster_wait", "30s", "How long a job is pending on the cluster's own nodes before a node is bought for it"
        => draft.fixed_nodes.control.wait = positive(duration(value)?)?;
    "scale.placement_deadline", "2m", "How long Kubernetes or Slurm has to put a pod or job on the node that is ready for it"
        => draft.control.placement_deadline = positive(duration(value)?)?;

    "task.default.cpus", "1", "For a task that asks for no cpus"
        => draft.task_defaults.cpus = cpus(value)?;
    "task.default.memory", "2GiB", "For a task that asks for no memory"
        => draft.task_defaults.memory = parsed(value)?;
    "task.default.disk", "20GiB", "For a task that asks for no disk"
        => draft.task_defaults.disk = parsed(value)?;
    "task.time_limit", "none", "The longest that an attempt may run, for a task that gives no limit (`--time-limit`)"
        => draft.task_defaults.time_limit = optional(value, parsed)?;
    "task.rule", "none", "The same four defaults for the tasks whose kind matches a glob"
        => draft.task_defaults.rules = task_rules(value)?;
    "task.stall_notice", "30m", "A server reports a running task that has done no work for this long"
        => draft.control.stall_notice = optional(value, |it| positive(duration(it)?))?;
    "task.retries", "2; 0 for `run`", "Further attempts, with more, after running out of memory or disk"
        => draft.control.retries = whole(value)?;

    "runner.runtime", "the first that works", "What runs executors: podman, docker, apptainer or host (`--runtime`)"
        => draft.runner.runtime = optional(value, runtime)?;
    "runner.allow_paths", "none", "The only folders in which tasks' local inputs and outputs may be (`--allow-path`)"
        => draft.runner.allowed_paths = paths(value)?;
    "runner.host_paths", "none", "Further folders that the runtime `host` shows read-only, such as a venv"
        => draft.runner.host_paths = paths(value)?;
    "runner.image_allowance", "2GiB", "Scratch added to each task that runs in a container"
        => draft.task_defaults.image_allowance = parsed(value)?;
    "runner.prune_images", "false", "Whether this machine removes the unused images that tasks pulled, as bought nodes do"
        => draft.runner.prunes_images = switch(value)?;

    "scratch.backend", "auto", "What scratch is made of: thin, btrfs, or auto for thin wherever a node has it"
        => draft.control.growth.backend = backend(value)?;
    "scratch.dedicated_from", "100GiB", "A request this large gets a scratch of its own"
        => draft.policy.dedicated_from = parsed(value)?;
    "scratch.volume_type", "the cloud's general SSD", "What volumes are made of, such as gp2, pd-ssd or Premium_LRS"
        => draft.volume_type = optional(value, text)?;
    "scratch.throughput", "to suit the tasks", "For gp3, hyperdisk-balanced and PremiumV2_LRS volumes, and priced in; a bare number is MiB/s"
        => draft.throughput = optional(value, throughput)?;
    "scratch.hold_limit", "15m", "The longest that a task is held while space arrives"
        => draft.control.growth.hold_limit = duration(value)?;
    "cluster.instance.hdd.scale.enabled", "true", "Whether scratch grows"
        => draft.control.growth.enabled = switch(value)?;
    "cluster.instance.hdd.scale.threshold.ratio", "0.75", "The share of a scratch in use at which it grows"
        => draft.control.growth.threshold = threshold(value)?;
    "cluster.instance.hdd.scale.delta.ratio", "0.5", "Growth as a share of the current size: 100, 150, 225 GiB"
        => draft.control.growth.delta = delta(value)?;
    "cluster.instance.hdd.scale.max.size", "16TiB", "A scratch grows no larger; a bare number is GiB"
        => draft.control.growth.max_size = gib(value)?;
    "cluster.instance.hdd.scale.max.devices", "40", "The most volumes under one scratch"
        => draft.control.growth.max_devices = positive(whole(value)?)?;
    "cluster.instance.hdd.scale.disk.min.size", "the cloud's smallest", "The smallest volume to add; a bare number is GiB"
        => draft.control.growth.min_volume = optional(value, gib)?;
    "cluster.instance.hdd.scale.disk.max.size", "16TiB", "The largest volume; a bare number is GiB"
        => draft.control.growth.max_volume = gib(value)?;
    "cluster.instance.swap.size", "none", "A node's first swap volume. Swap is off until this is set"
        => draft.policy.swap = optional(value, parsed)?.and_then(|size| positive(size).ok());
    "cluster.instance.swap.scale.threshold.ratio", "0.75", "The share of swap in use at which a volume the size of the first is added"
        => draft.control.growth.swap_threshold = threshold(value)?;
}

pub(super) fn find(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.key == key)
}

/// The setting that an unknown key most likely meant: a misspelling, or a part of a key.
pub(super) fn nearest(key: &str) -> &'static Setting {
    let key: String = key.to_lowercase().replace('-', "_").chars().take(100).collect();
    let distance = |setting: &&Setting| {
        let tails = setting.key.match_indices('.').map(|(dot, _)| &setting.key[dot + 1..]);
        let head = setting.key.rsplit_once('.').map(|(head, _)| head);
        let to = |part| strsim::damerau_levenshtein(part, &key);
        tails.chain(head).map(to).fold(to(setting.key), usize::min)
    };
    SETTINGS.iter().min_by_key(distance).unwrap_or(&SETTINGS[0])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Assignment, Purpose, assemble};

    #[test]
    fn the_manual_lists_every_setting_as_it_is() {
        let manual = include_str!("../../docs/reference/settings.md");
        let listed: Vec<&str> = manual
            .lines()
            .skip_while(|line| *line != "## Every setting")
            .filter(|line| line.starts_with("| `"))
            .collect();
        let row = |Setting { key, default, meaning, .. }: &Setting| {
            format!("| `{key}` | {default} | {meaning} |")
        };
        let rows: Vec<String> = SETTINGS.iter().map(row).collect();
        assert!(listed == rows, "docs/reference/settings.md should list:\n{}", rows.join("\n"));
    }

    #[test]
    fn setting_a_stated_default_changes_nothing() {
        let settings = |overrides| {
            let mut settings = assemble(Purpose::Estimate, None, overrides).unwrap();
            settings.notices.clear();
            format!("{settings:?}")
        };
        let unset = settings(Vec::new());
        // These defaults are descriptions, or depend on the command.
        let is_value = |setting: &&Setting| !setting.default.contains(' ');
        for Setting { key, default, .. } in SETTINGS.iter().filter(is_value) {
            let assignment = Assignment::parse(&format!("{key}={default}")).unwrap();
            assert!(settings(vec![assignment]) == unset, "{key} is not {default} by default");
        }
    }

    #[test]
    fn misspelt_and_partial_keys_lead_to_the_setting() {
        for (key, meant) in [
            ("task.defualt.memory", "task.default.memory"),
            ("node-types", "fleet.node_types"),
            ("cloud", "cloud.provider"),
            ("engine", "engine.kind"),
            ("hdd.scale.delta.ratio", "cluster.instance.hdd.scale.delta.ratio"),
        ] {
            assert_eq!(nearest(key).key, meant);
        }
    }
}
