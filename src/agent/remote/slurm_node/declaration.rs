//! What a node tells Slurm that it has. Slurm drains a node that has less than it declared.

use std::io;

use crate::{
    catalog::SLURM_DAEMONS,
    host::Machine,
    protocol::slurm::NodeDeclaration,
    units::{Bytes, Gpus},
};

/// `slurmd` takes `INVOCATION_ID` to mean that it has a delegated cgroup of its own. It would
/// inherit the variable from the unit that runs the boot script, whose cgroup is neither delegated
/// nor `slurmd`'s own.
const START: &str = r#"unset INVOCATION_ID
[ -d /run/systemd/system ] || exec "$@"
exec systemd-run --quiet --scope --property=Delegate=yes --property=TasksMax=infinity "$@"
"#;

/// A script that starts `slurmd`, and passes its own arguments on.
pub(super) fn start_script(declaration: &NodeDeclaration, machine: &Machine) -> io::Result<String> {
    let conf = node_conf(declaration, machine);
    let line = shlex::try_join(["slurmd", "-Z", "-N", &declaration.name, "--conf", &conf]);
    Ok(format!("#!/bin/sh\nset -- {} \"$@\"\n{START}", line.map_err(io::Error::other)?))
}

fn node_conf(declaration: &NodeDeclaration, machine: &Machine) -> String {
    let NodeDeclaration { cpus, memory, disk, gpus, features, .. } = declaration;
    let mib = |size: Bytes| size.get() >> 20;
    let gres = match *gpus {
        Gpus::ZERO => String::new(),
        gpus => format!(" Gres=gpu:{gpus}"),
    };
    format!(
        "CPUs={} RealMemory={} TmpDisk={} Feature={}{gres}",
        (machine.cpus.min(*cpus).get() / 1000).max(1),
        mib((machine.usable_memory - SLURM_DAEMONS).min(*memory)),
        mib(*disk),
        features.join(",")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::NodeId,
        units::{Arch, Millicores},
    };

    #[test]
    fn a_node_declares_no_more_than_it_measures() {
        let declaration = NodeDeclaration {
            node: NodeId(1),
            name: "n".to_owned(),
            scratch: None,
            cpus: Millicores::cpus(16),
            memory: Bytes::mib(64_000),
            disk: Bytes::gib(1),
            gpus: Gpus::whole(2),
            features: vec!["snugfit".to_owned(), "spot".to_owned()],
        };
        let (memory, usable_memory) = (Bytes::mib(63_622), Bytes::mib(62_222));
        let machine =
            Machine { cpus: Millicores::cpus(16), memory, usable_memory, arch: Arch::X86_64 };
        assert_eq!(
            node_conf(&declaration, &machine),
            "CPUs=16 RealMemory=62158 TmpDisk=1024 Feature=snugfit,spot Gres=gpu:2"
        );
    }
}
