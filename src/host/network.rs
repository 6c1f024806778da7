//! This machine's name and addresses.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, ToSocketAddrs, UdpSocket},
};

/// An address that is kept for documentation, so only a default route leads to it.
const ELSEWHERE: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 1), 9);

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The address of `host`, and one of IPv4 if it has one.
pub(crate) fn resolve(host: &str) -> io::Result<IpAddr> {
    let first = (host, 0).to_socket_addrs()?.map(|it| it.ip()).min_by_key(IpAddr::is_ipv6);
    first.ok_or_else(|| io::Error::other(format!("{host} has no address")))
}

/// The addresses at which other machines could reach this one.
pub(crate) fn addresses() -> io::Result<Vec<IpAddr>> {
    let all = if_addrs::get_if_addrs()?.into_iter();
    Ok(all.filter(|it| !it.is_loopback() && !it.is_link_local()).map(|it| it.ip()).collect())
}

/// The address that the default route starts from. Connecting a UDP socket sends nothing.
pub(crate) fn default_address() -> Option<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect(ELSEWHERE).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
