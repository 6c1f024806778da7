//! Reading amounts from text, in exact decimal arithmetic.

use std::{str::FromStr, time::Duration};

use rust_decimal::{Decimal, prelude::ToPrimitive};

use super::{Bytes, Dollars, Gpus, Millicores};

/// Why a text is not an amount. The message quotes the text and shows how to write it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// A size or duration with nothing to say what it counts.
    #[error("`{text}` has no unit; write it like `{text}{example_unit}`")]
    #[non_exhaustive]
    MissingUnit {
        /// The text as given.
        text: String,
        /// A unit that would do.
        example_unit: &'static str,
    },
    /// Not an amount of this kind.
    #[error("`{text}` is not {expected}")]
    #[non_exhaustive]
    Malformed {
        /// The text as given.
        text: String,
        /// What was wanted, with examples.
        expected: &'static str,
    },
}

/// Requests round up and capacity rounds down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    Up,
    Down,
}

fn scaled(number: &str, unit: u64, rounding: Rounding) -> Option<u64> {
    let number = number.trim();
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(unit);
    }
    let value = Decimal::from_str(number).ok().filter(Decimal::is_sign_positive)?;
    let exact = value.checked_mul(unit.into())?;
    match rounding {
        Rounding::Up => exact.ceil().to_u64(),
        Rounding::Down => exact.floor().to_u64(),
    }
}

fn split_unit(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len())
}

pub(super) fn malformed(text: &str, expected: &'static str) -> ParseError {
    ParseError::Malformed { text: text.to_owned(), expected }
}

impl Bytes {
    /// The size of a unit such as `G`, `gb` or `GiB`.
    pub(crate) fn unit_named(name: &str) -> Option<Self> {
        let power = match name.to_ascii_lowercase().as_str() {
            "b" | "byte" | "bytes" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            "p" | "pb" | "pi" | "pib" => 5,
            _ => return None,
        };
        Some(Self(1 << (10 * power)))
    }

    /// Reads a size. A bare number counts `bare_unit`s, and without one is an error unless it is zero.
    pub(crate) fn parse(
        text: &str,
        bare_unit: Option<Self>,
        rounding: Rounding,
    ) -> Result<Self, ParseError> {
        let not_a_size = || malformed(text, "a size such as 512MiB or 8GiB");
        let (number, unit) = split_unit(text);
        // Nextflow writes `12.TB` and `3.5.GB`.
        let number = number.strip_suffix('.').unwrap_or(number);
        let unit = match unit {
            "" => bare_unit,
            name => Some(Self::unit_named(name).ok_or_else(not_a_size)?),
        };
        let size = scaled(number, unit.map_or(1, Self::get), rounding).ok_or_else(not_a_size)?;
        if unit.is_none() && size > 0 {
            return Err(ParseError::MissingUnit { text: number.to_owned(), example_unit: "GiB" });
        }
        Ok(Self(size))
    }
}

impl Millicores {
    pub(crate) fn parse(text: &str, rounding: Rounding) -> Result<Self, ParseError> {
        let amount = match split_unit(text) {
            (number, "") => scaled(number, 1000, rounding),
            (number, "m") => scaled(number, 1, rounding),
            _ => None,
        };
        amount.map(Self).ok_or_else(|| malformed(text, "a number of cpus such as 2 or 0.5"))
    }
}

impl FromStr for Bytes {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text, None, Rounding::Up)
    }
}

impl FromStr for Millicores {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text, Rounding::Up)
    }
}

impl FromStr for Gpus {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let amount = scaled(text, 1000, Rounding::Up);
        amount.map(Self).ok_or_else(|| malformed(text, "a number of GPUs such as 1 or 0.5"))
    }
}

impl FromStr for Dollars {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let amount = scaled(text.trim().trim_start_matches('$'), 1_000_000, Rounding::Up);
        amount.map(Self).ok_or_else(|| malformed(text, "an amount of dollars such as 0.42"))
    }
}

/// Reads `90s`, `12.3s` or `1d 2h 3m`. A bare number counts `bare_unit`s, and without one is an
/// error unless it is zero.
pub(crate) fn parse_duration(
    text: &str,
    bare_unit: Option<Duration>,
) -> Result<Duration, ParseError> {
    let unit_millis = bare_unit.map_or(1, |unit| unit.as_millis() as u64);
    match scaled(text, unit_millis, Rounding::Up) {
        Some(millis) if bare_unit.is_some() || millis == 0 => Ok(Duration::from_millis(millis)),
        Some(_) => Err(ParseError::MissingUnit { text: text.trim().to_owned(), example_unit: "s" }),
        None => humantime::parse_duration(text.trim())
            .map_err(|_| malformed(text, "a duration such as 90s or 1h 30m")),
    }
}
