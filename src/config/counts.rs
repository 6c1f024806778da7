//! Minimum and maximum node counts, given by position or by name, and paired with their types.

use toml::Value;

use super::{value, value::Outcome};
use crate::plan::{NodeCount, Selector};

/// The value of `fleet.min_nodes` or `fleet.max_nodes`.
#[derive(Clone, Debug, Default)]
pub(super) struct Counts {
    by_position: Vec<u64>,
    by_name: Vec<(Selector, u64)>,
}

impl Counts {
    pub(super) fn read(value: &Value) -> Outcome<Self> {
        let mut counts = Self::default();
        for entry in value::list::<String>(value)? {
            let number = |text: &str| {
                text.trim().parse().map_err(|_| {
                    format!("`{entry}` is not a count; write it like 10,3 or m4.4xlarge=10")
                })
            };
            match entry.split_once('=') {
                None => counts.by_position.push(number(&entry)?),
                Some((name, count)) => {
                    let types: Selector = value::parsed(&name.into())?;
                    if counts.by_name.iter().any(|(other, _)| is_same(other, &types)) {
                        return Err(format!("`{types}` is given two counts; keep one"));
                    }
                    counts.by_name.push((types, number(count)?));
                }
            }
        }
        if !counts.by_position.is_empty() && !counts.by_name.is_empty() {
            return Err("give all the counts by position, or all by name".into());
        }
        Ok(counts)
    }

    /// With no types to pair it with, a lone number is about the whole fleet.
    pub(super) fn take_lone(&mut self) -> Option<u64> {
        let &[lone] = self.by_position.as_slice() else { return None };
        self.by_position.clear();
        Some(lone)
    }

    /// Minimums of zero ask for nothing, so they need no types.
    pub(super) fn drop_zeros(&mut self) {
        self.by_position.retain(|&count| count > 0);
    }

    /// Toil pads a short list of minimums with zeros.
    pub(super) fn minimums(&self, listed: &[Selector]) -> Outcome<Vec<(Selector, u64)>> {
        self.paired(listed, None)
    }

    /// Toil pads a short list of maximums with its first number.
    pub(super) fn maximums(&self, listed: &[Selector]) -> Outcome<Vec<(Selector, u64)>> {
        self.paired(listed, self.by_position.first().copied())
    }

    fn paired(&self, listed: &[Selector], padding: Option<u64>) -> Outcome<Vec<(Selector, u64)>> {
        if listed.is_empty() && !self.by_position.is_empty() {
            return Err("these counts belong to no node type; list the types in --node-types, \
                        or name them, like m4.4xlarge=10"
                .into());
        }
        if self.by_position.len() > listed.len() {
            return Err(format!(
                "there are {} counts, but --node-types lists only {}; give one for each entry",
                self.by_position.len(),
                listed.len()
            ));
        }
        let numbers = self.by_position.iter().copied().chain(padding.into_iter().cycle());
        let named = self.by_name.iter().map(|(types, count)| (as_listed(types, listed), *count));
        Ok(listed.iter().cloned().zip(numbers).chain(named).collect())
    }
}

fn has_same_names(one: &Selector, other: &Selector) -> bool {
    one.patterns.join("/").eq_ignore_ascii_case(&other.patterns.join("/"))
}

fn is_same(one: &Selector, other: &Selector) -> bool {
    has_same_names(one, other) && one.max_spot_price == other.max_spot_price
}

/// `m5.large=3` means the spot nodes when the type is listed only as `m5.large:0.05`.
fn as_listed(types: &Selector, listed: &[Selector]) -> Selector {
    let exact = listed.iter().find(|entry| is_same(entry, types));
    let covers = |entry: &&Selector| {
        let has = |name: &String| entry.patterns.iter().any(|own| own.eq_ignore_ascii_case(name));
        types.patterns.iter().all(has)
    };
    let listed_price = exact.or_else(|| listed.iter().find(covers)).and_then(|e| e.max_spot_price);
    Selector { max_spot_price: types.max_spot_price.or(listed_price), ..types.clone() }
}

/// Joins each minimum with the maximum of the same types.
pub(super) fn join(
    minimums: Vec<(Selector, u64)>,
    maximums: Vec<(Selector, u64)>,
    fleet_max: Option<u64>,
) -> Outcome<Vec<NodeCount>> {
    let cure = "lower the minimum or raise the maximum";
    let mut counts: Vec<NodeCount> =
        maximums.into_iter().map(|(types, max)| NodeCount::new(types, 0, Some(max))).collect();
    for (types, min) in minimums.into_iter().filter(|&(_, min)| min > 0) {
        let ceiling = fleet_max.filter(|&max| min > max);
        let bounded = counts.iter_mut().find(|count| is_same(&count.types, &types));
        let own_ceiling = bounded.as_ref().and_then(|count| count.max).filter(|&max| min > max);
        if let Some(max) = own_ceiling.or(ceiling) {
            return Err(format!(
                "the minimum of {min} {types} is above the maximum of {max}; {cure}"
            ));
        }
        match bounded {
            Some(count) => count.min = count.min.max(min),
            None => counts.push(NodeCount::new(types, min, None)),
        }
    }
    Ok(counts)
}
