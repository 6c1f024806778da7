//! Whether nodes in the default security group could talk to the server's machine.

use std::{net::IpAddr, time::Duration};

use super::{Aws, query::Query};
use crate::{cloud::Fault, rest::Deadline};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The default group admits only its own members, and the console puts a new machine in another.
/// Groups that the user has chosen are trusted, and so is a machine that EC2 does not list.
pub(super) fn check(aws: &Aws, server: IpAddr) -> Result<(), Fault> {
    if !aws.settings.security_groups.is_empty() {
        return Ok(());
    }
    let query = Query::new("DescribeInstances").filter("private-ip-address", [server.to_string()]);
    let found = aws.ebs.instances(&query, Deadline::after(TIMEOUT)).unwrap_or_default();
    let [machine] = &found[..] else { return Ok(()) };
    if machine.group_set.item.iter().any(|group| group.group_name == "default") {
        return Ok(());
    }
    Err(Fault::new(
        format!(
            "nodes would be in the VPC's default security group, and this machine, {}, is not, so \
             neither could reach the other",
            machine.instance_id
        ),
        "add the default group to this machine, or set cloud.aws.security_groups to a group that \
         it has and that admits its own members",
    ))
}
