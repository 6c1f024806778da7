//! The syntax of Kubernetes labels, and selectors over them.

use std::{collections::BTreeMap, str::FromStr};

const LONGEST_NAME: usize = 63;
const LONGEST_DOMAIN: usize = 253;

pub(crate) type Labels = BTreeMap<String, String>;

/// What `kubectl --selector` takes. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Selector(Vec<Requirement>);

impl Selector {
    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.is_met_by(labels))
    }
}

impl FromStr for Selector {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_list = false;
        let is_between = |character| {
            is_in_list = (is_in_list || character == '(') && character != ')';
            character == ',' && !is_in_list
        };
        text.split(is_between).map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Requirement {
    key: String,
    /// `None` takes any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Requirement {
    fn is_met_by(&self, labels: &Labels) -> bool {
        let is_listed = |value| self.values.as_ref().is_none_or(|values| values.contains(value));
        labels.get(&self.key).is_some_and(is_listed) != self.is_negated
    }
}

impl FromStr for Requirement {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let set = text.strip_suffix(')').and_then(|it| it.split_once('('));
        let equality = text.split_once("==").or_else(|| text.split_once('='));
        let (key, values, is_negated) = match (set, text.split_once("!="), equality) {
            (Some((head, list)), ..) => match head.trim().rsplit_once(' ') {
                Some((key, "in")) => (key, Some(list), false),
                Some((key, "notin")) => (key, Some(list), true),
                _ => {
                    return Err(format!(
                        "`{text}` is not like `team in (a,b)` or `team notin (a,b)`"
                    ));
                }
            },
            (_, Some((key, value)), _) => (key, Some(value), true),
            (.., Some((key, value))) => (key, Some(value), false),
            _ => text.strip_prefix('!').map_or((text, None, false), |key| (key, None, true)),
        };
        let key = checked_key(key)?;
        let values = values.map(|list| list.split(',').map(checked_value).collect()).transpose()?;
        Ok(Self { key, values, is_negated })
    }
}

/// The nearest that a label can hold: `A100 80GB` becomes `A100-80GB`.
pub(crate) fn label_value(text: &str) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let value: String = text.replace(|c| !is_allowed(c), "-").chars().take(LONGEST_NAME).collect();
    value.trim_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()
}

pub(super) fn checked_value(text: &str) -> Result<String, String> {
    Some(label_value(text)).filter(|value| value == text.trim()).ok_or_else(|| {
        format!("`{text}` is no label value; use up to 63 letters and digits, with - _ . inside")
    })
}

pub(super) fn checked_key(text: &str) -> Result<String, String> {
    let key = text.trim();
    let (domain, name) = key.split_once('/').map_or((None, key), |(it, name)| (Some(it), name));
    if domain.is_none_or(is_domain) && !name.is_empty() && label_value(name) == name {
        return Ok(key.to_owned());
    }
    Err(format!("`{text}` is no label key, such as example.org/team"))
}

fn is_domain(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_part = |part: &str| {
        !part.is_empty() && part.trim_matches('-') == part && part.chars().all(is_allowed)
    };
    text.len() <= LONGEST_DOMAIN && text.split('.').all(is_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_read_as_kubectl_reads_it() {
        let labels = [("team", "b"), ("run", "")];
        let labels = Labels::from(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        let met = ["team in (a, b),tier!=web, !skip,team==b,run", "tier notin (a)", "run="];
        for text in met {
            assert!(matches(text), "{text}");
        }
        let unmet = ["team in (a,c)", "team notin (a,b)", "team!=b", "!run", "tier=", "run,tier"];
        for text in unmet {
            assert!(!matches(text), "{text}");
        }
        for bad in ["a b", "a in (b", "a=b c", "a,,b", "a within (b)"] {
            assert!(bad.parse::<Selector>().is_err(), "{bad}");
        }
    }
}
