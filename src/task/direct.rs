//! What a task that was submitted straight to an engine demands of a node, besides room.

use serde::{Deserialize, Serialize};

/// Marks a pod or job that its engine places. It shares its node's scratch, whatever its size.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Direct {
    /// The task shares its node with no other.
    pub is_alone: bool,
    /// A node will do if it meets every rule of any one of these. With none, any node will.
    pub any_of: Vec<Vec<Rule>>,
    /// The engine places the task without counting the scratch that other tasks were given.
    #[serde(default)]
    pub is_disk_uncounted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub about: Feature,
    pub values: Vec<String>,
    /// The node's value must be none of `values`, instead of one of them.
    pub is_negated: bool,
}

/// What is known of a node before it is bought. Values are spelled as snugfit displays them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Feature {
    NodeType,
    Arch,
    Market,
    GpuModel,
}

impl Direct {
    /// `has` says whether the node's feature has the value.
    pub(crate) fn accepts(&self, has: impl Fn(Feature, &str) -> bool) -> bool {
        let is_met =
            |rule: &Rule| rule.values.iter().any(|value| has(rule.about, value)) != rule.is_negated;
        self.any_of.is_empty() || self.any_of.iter().any(|rules| rules.iter().all(is_met))
    }

    /// The rules in words: `node type m5.large or m5.xlarge and market not spot`.
    pub(crate) fn demands(&self) -> String {
        let all =
            |rules: &Vec<Rule>| rules.iter().map(Rule::words).collect::<Vec<_>>().join(" and ");
        self.any_of.iter().map(all).collect::<Vec<_>>().join("; or ")
    }
}

impl Rule {
    fn words(&self) -> String {
        let about = match self.about {
            Feature::NodeType => "node type",
            Feature::Arch => "architecture",
            Feature::Market => "market",
            Feature::GpuModel => "GPU model",
        };
        let not = if self.is_negated { "not " } else { "" };
        format!("{about} {not}{}", self.values.join(" or "))
    }
}
