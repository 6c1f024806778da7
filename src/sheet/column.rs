//! The columns that a format knows, and the ways in which people head them.

use std::time::Duration;

use crate::units::{Bytes, time_unit_named};

/// Words that add nothing to a heading, as in `number of cpus` or `price (USD per hour)`.
const FILLER: &str = "n no nr num number of in per each req request requested required needed \
    size space usd dollars hourly";

/// What a column holds, which decides the units that its heading may carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Measure {
    Text,
    Number,
    Size,
    Time,
    HourlyPrice,
}

/// A column of a format.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    pub(super) name: &'static str,
    /// Other headings for the column, separated by spaces, in lower case and without punctuation.
    aliases: &'static str,
    pub(super) measure: Measure,
    pub(super) required: bool,
    /// Whether a heading that is one typo away is refused.
    catches_typos: bool,
}

/// The unit of a column's bare numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Unstated,
    Size(Bytes),
    Time(Duration),
}

impl Column {
    pub(crate) const fn new(name: &'static str, measure: Measure, aliases: &'static str) -> Self {
        Self { name, aliases, measure, required: false, catches_typos: true }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// For a column whose name is close to ordinary headings, as `restart` is to `restarts`.
    pub(crate) const fn without_typos(self) -> Self {
        Self { catches_typos: false, ..self }
    }

    /// What follows the column's own name in `heading`.
    fn after_name<'a>(&self, heading: &'a Heading) -> Option<&'a str> {
        self.name.split('_').try_fold(heading.key.as_str(), |rest, word| rest.strip_prefix(word))
    }

    fn unit_named(&self, name: &str) -> Option<Unit> {
        match self.measure {
            _ if name.is_empty() => Some(Unit::Unstated),
            Measure::Size => Bytes::unit_named(name).map(Unit::Size),
            Measure::Time => time_unit_named(name).map(Unit::Time),
            Measure::HourlyPrice => matches!(name, "h" | "hr" | "hour").then_some(Unit::Unstated),
            Measure::Text | Measure::Number => None,
        }
    }

    /// The unit that `heading` gives, if it heads this column.
    pub(super) fn headed_by(&self, heading: &Heading) -> Option<Unit> {
        let aliases = self.aliases.split_ascii_whitespace();
        let after_alias = aliases.filter_map(|alias| heading.key.strip_prefix(alias));
        // The column's own name comes last, so that `memory_mib` is first seen as `memory` with a
        // unit.
        after_alias.chain(self.after_name(heading)).find_map(|unit| {
            // The `s` of `durations` is a plural, not seconds.
            let stands_alone = unit.len() != 1 || unit == heading.last_word;
            self.unit_named(unit).filter(|_| stands_alone)
        })
    }

    /// Whether `heading` uses the column's own name rather than an alias.
    pub(super) fn is_named_by(&self, heading: &Heading) -> bool {
        self.after_name(heading).is_some()
    }

    /// Whether `heading` is probably this column, misspelt or with an unknown unit.
    pub(super) fn is_near(&self, heading: &Heading) -> bool {
        if !self.catches_typos {
            return false;
        }
        let stem = heading.key.strip_suffix(&heading.last_word).unwrap_or_default();
        let has_units = matches!(self.measure, Measure::Size | Measure::Time);
        let ends_in_unit = has_units
            && (heading.last_word.len() <= 3 || self.unit_named(&heading.last_word).is_some());
        let own_name = Heading::new(self.name).key;
        self.aliases.split_ascii_whitespace().chain([own_name.as_str()]).any(|spelling| {
            let typos = match spelling.len() {
                8.. => 2,
                6.. => 1,
                // Short aliases are one typo away from too many ordinary words.
                _ => usize::from(spelling == own_name),
            };
            let is_near = |text| strsim::osa_distance(text, spelling) <= typos;
            is_near(&heading.key) || (ends_in_unit && is_near(stem))
        })
    }
}

/// A header cell, reduced to what tells columns apart.
#[derive(Clone, Debug)]
pub(super) struct Heading {
    /// The heading's words, joined in lower case: `Memory (GiB)` is `memorygib`.
    key: String,
    last_word: String,
}

impl Heading {
    pub(super) fn new(text: &str) -> Self {
        // No column has a long name, and comparing spellings takes time.
        let text = text.chars().take(80).collect::<String>().to_lowercase().replace('%', " pct ");
        let mut words: Vec<_> =
            text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let is_filler = |word: &str| FILLER.split_ascii_whitespace().any(|filler| filler == word);
        if !words.iter().all(|word| is_filler(word)) {
            words.retain(|word| !is_filler(word));
        }
        Self { key: words.concat(), last_word: words.last().copied().unwrap_or_default().into() }
    }
}
