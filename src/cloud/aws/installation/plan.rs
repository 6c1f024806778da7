//! What a stack should be, from what the user asks for and what it is now.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};

use super::{
    machines::Subnet,
    stacks::{Phase, Stack},
};
use crate::{
    catalog::{Catalog, Extras},
    cloud::installation::AddressRange,
    units::{Arch, Bytes, Dollars},
};

/// The template's boot disk and state disk together.
const DISKS: Bytes = Bytes::gib(30);
/// The value of a parameter that is not in use.
const NONE: &str = "none";

/// Whatever is empty stays as the stack has it, or else takes its default.
#[derive(Debug, Default)]
pub(crate) struct Wishes {
    pub allow_from: Vec<AddressRange>,
    pub subnets: Vec<String>,
    pub server_type: Option<String>,
    pub server_image: Option<String>,
    pub node_policies: Vec<String>,
    pub replaces_server: bool,
}

pub(crate) struct Plan {
    pub allow_from: Vec<AddressRange>,
    pub server_type: String,
    /// The settings that the server was last given, as TOML.
    pub earlier_settings: String,
    pub(super) replaces_server: bool,
    pub(super) parameters: BTreeMap<&'static str, String>,
    pub(super) stack: Option<Stack>,
}

impl Plan {
    pub(crate) fn is_upgrade(&self) -> bool {
        self.stack.as_ref().is_some_and(|stack| stack.phase() == Phase::Usable)
    }

    /// What the machine, its disks and its address cost in an hour.
    pub(crate) fn hourly_price(&self, catalog: &Catalog) -> anyhow::Result<Dollars> {
        let name = &self.server_type;
        let machine = catalog.node_type(name).with_context(|| format!("{name} has no price"))?;
        let extras = Some(Extras { boot_disk: DISKS, has_address: true });
        Ok(machine.price_on_demand + catalog.clone().with_extras(extras).extras_price()(name))
    }
}

/// The parameters and outputs of a usable stack. A new stack has none.
pub(super) struct Earlier(pub BTreeMap<String, String>);

impl Earlier {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn allow_from(&self, wishes: &Wishes) -> anyhow::Result<Vec<AddressRange>> {
        if !wishes.allow_from.is_empty() {
            return Ok(wishes.allow_from.clone());
        }
        let earlier = self.get("AllowFrom").context(
            "give --allow-from with the addresses that may reach the server, such as your public one",
        )?;
        earlier.split(',').map(str::parse).collect::<Result<_, _>>().map_err(anyhow::Error::msg)
    }

    pub(super) fn node_policies(&self, wishes: &Wishes) -> String {
        match wishes.node_policies.as_slice() {
            [] => self.get("NodePolicies").unwrap_or(NONE).to_owned(),
            policies => policies.join(","),
        }
    }

    /// `running` is the type of the machine that the server has now.
    pub(super) fn server_type(
        &self,
        wishes: &Wishes,
        arch: Arch,
        running: Option<&str>,
        catalog: &Catalog,
    ) -> anyhow::Result<String> {
        let arch_of = |name: &str| catalog.node_type(name).map(|it| it.arch);
        // An account on the Free plan may launch these two.
        let usual = if arch == Arch::Arm64 { "t4g.small" } else { "t3.small" };
        let earlier = self.get("ServerType").filter(|it| arch_of(it) == Some(arch));
        let name = wishes.server_type.as_deref().or(earlier).unwrap_or(usual);
        match arch_of(name) {
            None => bail!("--server-type: there is no {name}; `snugfit catalog` lists the types"),
            Some(other) if other != arch => bail!(
                "--server-type: {name} is {other}, and the program is for {arch}; change one of them"
            ),
            Some(_) => {}
        }
        if let Some(running) = running.filter(|it| *it != name && !wishes.replaces_server) {
            bail!(
                "the server's machine is a {running}, and this needs a {name}; add \
                 --replace-server, which keeps the state"
            );
        }
        Ok(name.to_owned())
    }

    /// The parameters that say where the stack is, unless it is new. The state disk cannot move.
    pub(super) fn place(&self, wishes: &Wishes) -> anyhow::Result<Option<Place>> {
        let [Some(vpc), Some(subnets), Some(subnet), Some(zone)] = PLACE.map(|key| self.get(key))
        else {
            return Ok(None);
        };
        let wished: BTreeSet<&str> = wishes.subnets.iter().map(String::as_str).collect();
        ensure!(
            wished.is_empty() || wished == subnets.split(',').collect(),
            "cloud.aws.subnets: the installation is in {subnets}, and cannot move; leave the \
             setting out, or make another with --name"
        );
        Ok(Some(Place([vpc, subnets, subnet, zone].map(str::to_owned))))
    }
}

const PLACE: [&str; 4] = ["Vpc", "NodeSubnets", "ServerSubnet", "ServerZone"];

/// The values of the parameters in [`PLACE`].
#[derive(Debug, PartialEq)]
pub(super) struct Place([String; 4]);

impl Place {
    /// Puts the server in the first subnet whose zone sells its type.
    pub(super) fn choose(
        mut subnets: Vec<Subnet>,
        zones: &BTreeSet<String>,
    ) -> anyhow::Result<Self> {
        subnets.sort_by(|a, b| a.availability_zone.cmp(&b.availability_zone));
        let vpcs: BTreeSet<_> = subnets.iter().map(|it| &it.vpc_id).collect();
        ensure!(
            !vpcs.is_empty(),
            "the region has no default VPC; set cloud.aws.subnets to subnets with a route to an \
             internet gateway, or run `aws ec2 create-default-vpc`"
        );
        ensure!(vpcs.len() == 1, "cloud.aws.subnets: they are in several VPCs; give those of one");
        let own = subnets.iter().find(|it| zones.contains(&it.availability_zone));
        let own = own.context("no subnet's zone sells that type; give another --server-type")?;
        let all: Vec<&str> = subnets.iter().map(|it| it.subnet_id.as_str()).collect();
        let Subnet { subnet_id, vpc_id, availability_zone } = own.clone();
        Ok(Self([vpc_id, all.join(","), subnet_id, availability_zone]))
    }

    pub(super) fn zone(&self) -> &str {
        &self.0[3]
    }

    pub(super) fn into_parameters(self) -> BTreeMap<&'static str, String> {
        PLACE.into_iter().zip(self.0).collect()
    }
}

pub(super) fn key_pair_parameter(key_pair: Option<&str>) -> String {
    key_pair.unwrap_or(NONE).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Provider;

    #[test]
    fn the_server_goes_where_its_type_is_sold() {
        let subnet = |vpc: &str, zone: &str| Subnet {
            subnet_id: format!("subnet-{zone}"),
            vpc_id: vpc.to_owned(),
            availability_zone: zone.to_owned(),
        };
        let choose = |subnets: &[Subnet]| Place::choose(subnets.to_vec(), &["b".into()].into());
        let place = choose(&[subnet("v", "b"), subnet("v", "a")]).unwrap();
        assert_eq!(place.0, ["v", "subnet-a,subnet-b", "subnet-b", "b"]);
        for (subnets, fault) in [
            (&[][..], "no default VPC"),
            (&[subnet("v", "a")], "--server-type"),
            (&[subnet("v", "b"), subnet("w", "a")], "several VPCs"),
        ] {
            assert!(choose(subnets).unwrap_err().to_string().contains(fault), "{fault}");
        }
    }

    #[test]
    fn a_machine_keeps_its_type_unless_it_is_to_be_replaced() {
        let earlier = Earlier([("ServerType".to_owned(), "m7i.large".to_owned())].into());
        let catalog = Catalog::built_in(Provider::Aws);
        let chosen = |wished: Option<&str>, arch, replaces_server| {
            let server_type = wished.map(str::to_owned);
            let wishes = Wishes { server_type, replaces_server, ..Wishes::default() };
            let chosen = earlier.server_type(&wishes, arch, Some("m7i.large"), &catalog);
            chosen.unwrap_or_else(|error| error.to_string())
        };
        assert_eq!(chosen(None, Arch::X86_64, false), "m7i.large");
        assert_eq!(chosen(None, Arch::Arm64, true), "t4g.small");
        assert!(chosen(None, Arch::Arm64, false).contains("--replace-server"));
        assert!(chosen(Some("t3.small"), Arch::X86_64, false).contains("--replace-server"));
        assert!(chosen(Some("t4g.small"), Arch::X86_64, true).contains("is arm64"));
    }
}
