//! Integer amounts. Requests round up and capacity rounds down, so that "fits" is never optimistic.

mod arch;
mod display;
mod parse;
mod speed;
#[cfg(test)]
mod tests;
mod words;

pub use arch::Arch;
pub(crate) use display::Elapsed;
pub use parse::ParseError;
pub(crate) use parse::{Rounding, parse_count, parse_duration, parse_name, time_unit_named};
pub use speed::Speed;
pub(crate) use words::{excerpt, is_unprintable, listed, printable};

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Sums saturate: an absurd total must come out as too large, never wrap round and fit.
macro_rules! amount {
    ($(#[$doc:meta])* $name:ident, $unit:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(u64);

        impl $name {
            /// Nothing.
            pub const ZERO: Self = Self(0);

            #[doc = concat!("An amount in ", $unit, ".")]
            pub const fn new(amount: u64) -> Self {
                Self(amount)
            }

            #[doc = concat!("The amount in ", $unit, ".")]
            pub const fn get(self) -> u64 {
                self.0
            }
        }

        impl std::ops::Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        /// Stops at zero.
        impl std::ops::Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl std::ops::Mul<u64> for $name {
            type Output = Self;
            fn mul(self, count: u64) -> Self {
                Self(self.0.saturating_mul(count))
            }
        }

        impl std::ops::AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl std::ops::SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl std::iter::Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self::ZERO, std::ops::Add::add)
            }
        }
    };
}

amount!(
    /// A size of memory or disk. As text it is binary in every spelling: `16G`, `16 GB`, `16GiB`.
    Bytes,
    "bytes"
);
amount!(
    /// Processor capacity. As text it counts cpus: `2`, `0.5`, or `500m`.
    Millicores,
    "thousandths of a cpu"
);
amount!(
    /// A number of GPUs, which clouds also sell in fractions.
    Gpus,
    "thousandths of a GPU"
);
amount!(
    /// US dollars: a sum, or a price for an hour.
    Dollars,
    "millionths of a dollar"
);

amount!(
    /// How fast a disk reads and writes, both together.
    Throughput,
    "MiB a second"
);

impl Throughput {
    /// The most that a file may state for one node type.
    pub(crate) const MAX_STATED: Self = Self(10_000_000);

    /// From the decimal megabytes a second in which clouds often state it, rounded down.
    pub(crate) const fn from_megabytes(megabytes: u64) -> Self {
        Self(megabytes.saturating_mul(1_000_000) >> 20)
    }

    pub(crate) fn bytes_per_second(self) -> f64 {
        Bytes::mib(self.0).get() as f64
    }
}

impl Bytes {
    /// The most that a file may state for one task or node type.
    pub(crate) const MAX_STATED: Self = Self::tib(100 << 10);

    /// A whole number of MiB.
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// A whole number of GiB.
    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// A whole number of TiB.
    pub const fn tib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 40))
    }

    /// In GiB, rounded up, as clouds take the size of a disk.
    pub(crate) fn whole_gib(self) -> u64 {
        self.0.div_ceil(1 << 30)
    }

    /// The next multiple of `step`.
    pub(crate) fn round_up_to(self, step: Self) -> Self {
        step * self.0.div_ceil(step.0)
    }
}

impl Millicores {
    /// The most that a file may state for one task or node type.
    pub(crate) const MAX_STATED: Self = Self::cpus(1_000_000);

    /// A whole number of cpus.
    pub const fn cpus(count: u64) -> Self {
        Self(count.saturating_mul(1000))
    }

    pub(crate) fn nearest(cpus: f64) -> Self {
        Self::new((cpus * 1e3).round() as u64)
    }

    pub(crate) fn as_cpus(self) -> f64 {
        self.0 as f64 / 1e3
    }
}

impl Gpus {
    /// The most that a file may state for one task or node type.
    pub(crate) const MAX_STATED: Self = Self::whole(1_000_000);

    /// A whole number of GPUs.
    pub const fn whole(count: u64) -> Self {
        Self(count.saturating_mul(1000))
    }

    pub(crate) fn as_f64(self) -> f64 {
        self.0 as f64 / 1e3
    }
}

impl Dollars {
    /// Rounds to the nearest millionth of a dollar.
    pub(crate) fn from_f64(dollars: f64) -> Self {
        Self((dollars * 1e6).round() as u64)
    }

    /// The amount in dollars.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// What this hourly price comes to over `time`.
    pub(crate) fn over(self, time: Duration) -> Self {
        let cost = (u128::from(self.0) * time.as_millis()).div_ceil(3_600_000);
        Self(u64::try_from(cost).unwrap_or(u64::MAX))
    }
}
