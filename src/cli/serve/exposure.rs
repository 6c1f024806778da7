//! Where a server listens, with which certificate, and where its nodes find it.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use anyhow::{Context, bail};

use super::options::{TlsOptions, is_loopback};
use crate::{
    catalog::Provider,
    cloud,
    config::{Assignment, RawSettings, Settings, Source},
    host::network,
    protocol::state_folder,
    rest,
    server::{Authority, Identity, Listener},
    units::listed,
};

/// The machine's maker, as its firmware gives it.
const VENDOR: &str = "/sys/class/dmi/id/sys_vendor";

pub(in crate::cli) struct Exposure {
    listen: SocketAddr,
    identity: Option<Identity>,
    /// The address beyond loopback that gets a certificate from the server's own authority. If it is
    /// not `listen`, it is for nodes only.
    certified: Option<SocketAddr>,
    /// The address for `server.url`, if nodes need one and the user gave none.
    found: Option<IpAddr>,
}

impl Exposure {
    /// `given` is `--listen`, and `usual` is its default. With no `nodes`, none will call.
    pub(in crate::cli) fn decide(
        given: Option<SocketAddr>,
        usual: SocketAddr,
        tls: &TlsOptions,
        nodes: Option<&Settings>,
    ) -> anyhow::Result<Self> {
        let listen = given.unwrap_or(usual);
        let mut exposure = Self { listen, identity: tls.identity(), certified: None, found: None };
        if tls.is_given() {
            return Ok(exposure);
        }
        exposure.certified = Some(listen).filter(|&it| !is_loopback(it));
        let Some(settings) = nodes.filter(|it| it.has_calling_nodes()) else { return Ok(exposure) };
        match (&settings.node.server_url, settings.node.server_host()) {
            (None, _) => {
                let is_chosen = !is_loopback(listen) && !listen.ip().is_unspecified();
                let found = if is_chosen { listen.ip() } else { own_address()? };
                if given.is_none() {
                    check_within_reach(settings, found)?;
                }
                check_security_groups(settings, found)?;
                exposure.found = Some(found);
                exposure.certified.get_or_insert((found, listen.port()).into());
            }
            // With the user's own engine, a proxy may be listening at that URL.
            (Some(url), Some(host))
                if settings.own_slurm.is_some()
                    && is_loopback(listen)
                    && !rest::is_loopback(url) =>
            {
                let address =
                    network::resolve(host).with_context(|| format!("server.url, {host}"))?;
                exposure.certified = url.port_or_known_default().map(|port| (address, port).into());
            }
            (Some(_), _) => {}
        }
        Ok(exposure)
    }

    /// Whether the server sees to it that nodes can call, with no help from a proxy.
    pub(in crate::cli) fn is_open_to_nodes(&self) -> bool {
        self.certified.is_some()
    }

    pub(in crate::cli) fn bind(&self) -> anyhow::Result<Listener> {
        let mut listener = Listener::bind(self.listen, self.identity.as_ref())?;
        if let Some(address) = self.certified.filter(|&it| it != self.listen) {
            listener.bind_for_nodes(address)?;
        }
        Ok(listener)
    }

    /// Gives the listener its own certificate if it needs one, and returns the settings with which
    /// nodes then find and trust it.
    pub(in crate::cli) fn secure(
        &self,
        listener: &mut Listener,
        state_dir: &Path,
        raw_settings: RawSettings,
        settings: &Settings,
    ) -> anyhow::Result<RawSettings> {
        let Some(address) = self.certified else { return Ok(raw_settings) };
        let names = names(address.ip(), settings.node.server_host())?;
        listener.certify(Authority::open(state_dir)?, names)?;
        let file = state_folder::authority_file(state_dir).display().to_string();
        let raw_settings = raw_settings.with_default(Some(assignment("server.ca_file", file)));
        Ok(self.with_url(raw_settings, listener.port_for_nodes()))
    }

    /// Sets `server.url`, if it had to be found.
    pub(in crate::cli) fn with_url(&self, raw_settings: RawSettings, port: u16) -> RawSettings {
        let Some(found) = self.found else { return raw_settings };
        let url = format!("https://{}", SocketAddr::new(found, port));
        raw_settings.with(assignment("server.url", url))
    }

    /// The authority's file, if clients need it too.
    pub(super) fn authority_for_clients(&self, state_dir: &Path) -> Option<String> {
        let file = state_folder::authority_file(state_dir);
        (self.certified == Some(self.listen)).then(|| file.display().to_string())
    }
}

fn assignment(key: &str, value: String) -> Assignment {
    Assignment { key: key.to_owned(), value: value.into(), source: Source::Set }
}

fn own_address() -> anyhow::Result<IpAddr> {
    if let Some(address) = network::default_address() {
        return Ok(address);
    }
    let cure = "give the one that nodes reach, as in --listen 10.0.0.5:8000";
    match network::addresses()?[..] {
        [only] => Ok(only),
        [] => bail!("nodes could not reach this machine, which has only loopback addresses"),
        ref all => bail!(
            "this machine has no default route, and the addresses {}; {cure}",
            listed(all.iter().map(IpAddr::to_string), "and")
        ),
    }
}

/// Refuses a machine that is known to be outside the cloud, since every node would be paid for in
/// vain. Only the user can know of a network that joins the two.
fn check_within_reach(settings: &Settings, address: IpAddr) -> anyhow::Result<()> {
    let account = settings.account.as_ref().filter(|it| !it.has_other_endpoint());
    let vendor = fs::read_to_string(VENDOR).unwrap_or_default();
    match account.map(|it| it.provider()) {
        Some(provider) if is_outside(provider, vendor.trim()) => bail!(
            "this machine is not in {0}, so nodes there could not reach it at {address}; \
             `snugfit up --cloud {provider}` makes a server in {0}. If a VPN joins the two, give \
             --listen with this machine's address on it",
            provider.title()
        ),
        _ => Ok(()),
    }
}

/// The user's own engine comes with a network that they have set up for it.
fn check_security_groups(settings: &Settings, address: IpAddr) -> anyhow::Result<()> {
    let account = settings.account.as_ref().filter(|_| settings.own_slurm.is_some());
    let open = |it| cloud::open_without_boot_script(it, &settings.catalog, settings.ownership(""));
    Ok(account.map(open).transpose()?.map_or(Ok(()), |cloud| cloud.check_reach(address))?)
}

fn is_outside(provider: Provider, vendor: &str) -> bool {
    let own: &[&str] = match provider {
        Provider::Aws => &["Amazon", "Xen"],
        Provider::Gcp => &["Google"],
        Provider::Azure => &["Microsoft"],
    };
    !vendor.is_empty() && !own.iter().any(|name| vendor.starts_with(name))
}

/// Every name by which a client may know the server. `localhost` serves one that comes through a
/// tunnel or a translated address.
fn names(bound: IpAddr, in_url: Option<&str>) -> anyhow::Result<Vec<String>> {
    let own = if bound.is_unspecified() { network::addresses()? } else { vec![bound] };
    let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let mut names: Vec<String> = own.iter().chain(&loopback).map(IpAddr::to_string).collect();
    names.extend(["localhost".to_owned(), network::host_name()]);
    names.extend(in_url.map(str::to_owned));
    // Some clients reject the whole certificate for one name that DNS does not allow.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-:".contains(&byte);
    names.retain(|name| !name.is_empty() && name.bytes().all(is_plain));
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_machine_that_names_another_maker_is_outside_the_cloud() {
        assert!(is_outside(Provider::Aws, "LENOVO") && is_outside(Provider::Gcp, "Amazon EC2"));
        assert!(!is_outside(Provider::Aws, "Amazon EC2") && !is_outside(Provider::Azure, ""));
    }
}
