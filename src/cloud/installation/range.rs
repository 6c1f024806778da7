//! The addresses that may reach a server.

use std::{fmt, net::Ipv4Addr, str::FromStr};

/// A range in CIDR notation. A bare address is a range of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AddressRange {
    first: Ipv4Addr,
    prefix: u32,
}

impl AddressRange {
    pub(crate) fn is_everyone(self) -> bool {
        self.prefix == 0
    }

    /// Whether no connection over the internet can come from this range.
    pub(crate) fn is_private(self) -> bool {
        self.first.is_private() || self.first.is_loopback() || self.first.is_link_local()
    }
}

impl FromStr for AddressRange {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (address, prefix) = text.trim().split_once('/').unwrap_or((text.trim(), "32"));
        let (Ok(address), Ok(prefix @ 0..=32)) = (address.parse::<Ipv4Addr>(), prefix.parse())
        else {
            return Err("give an IPv4 address or range, such as 203.0.113.0/24".to_owned());
        };
        let mask = u32::MAX.checked_shl(32 - prefix).unwrap_or(0);
        let range = Self { first: Ipv4Addr::from_bits(address.to_bits() & mask), prefix };
        if range.first != address {
            return Err(format!("write {range} for the whole range, or {address} for one address"));
        }
        Ok(range)
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.first, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_never_wider_than_it_looks() {
        let read = |text: &str| text.parse::<AddressRange>().map(|it| it.to_string());
        assert_eq!(read("203.0.113.7").unwrap(), "203.0.113.7/32");
        assert_eq!(read("0.0.0.0/0").unwrap(), "0.0.0.0/0");
        assert!(read("203.0.113.7/3").unwrap_err().contains("192.0.0.0/3"));
        for text in ["", "203.0.113.0/33", "2001:db8::/32", "203.0.113.0/24\""] {
            assert!(read(text).unwrap_err().contains("IPv4"), "{text}");
        }
    }
}
