//! Which nodes a pod will go on, judged before any is bought.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, Toleration};

use super::{demand::is_sidecar, objects::PodSpec};
use crate::{
    catalog::NodeType,
    engine::kubernetes_settings::{
        ARCH_LABEL, GPU_MODEL_LABEL, HOST_LABEL, Labels, MARKET_LABEL, TYPE_LABEL, Taint,
        label_value,
    },
    task::{Direct, Feature, Rule},
};

/// What is known of a node, or of all nodes that could be bought.
pub(super) struct Known<'a> {
    pub labels: &'a Labels,
    pub taints: &'a [Taint],
    /// The types that the node may turn out to be. With `None`, its labels are all that it has.
    pub types: Option<&'a [NodeType]>,
}

/// The pod's demands, or why no node of snugfit's would meet them.
pub(super) fn demands(pod: &PodSpec, known: &Known<'_>) -> Result<Direct, String> {
    let tolerations = pod.tolerations.as_deref().unwrap_or_default();
    if let Some(taint) = known.taints.iter().find(|taint| repels(taint, tolerations)) {
        return Err(format!("it does not tolerate the taint {taint} of snugfit's nodes"));
    }
    if pod.resource_claims.iter().flatten().next().is_some() {
        return Err(unmodelled("a resource claim"));
    }
    Ok(Direct { is_alone: is_alone(pod)?, any_of: alternatives(pod, known)?, ..Direct::default() })
}

pub(super) fn unmodelled(demand: &str) -> String {
    format!("it needs {demand}, which snugfit does not model, so no node is bought for it")
}

fn repels(taint: &Taint, tolerations: &[Toleration]) -> bool {
    let allows = |field: &Option<String>, own: &str| {
        field.as_deref().is_none_or(|given| given.is_empty() || given == own)
    };
    let tolerates = |it: &Toleration| {
        let takes_any = it.operator.as_deref() == Some("Exists");
        allows(&it.key, &taint.key)
            && allows(&it.effect, &taint.effect)
            && (takes_any || it.value.as_deref().unwrap_or_default() == taint.value)
    };
    taint.effect != "PreferNoSchedule" && !tolerations.iter().any(tolerates)
}

/// A node to itself meets every demand to keep away from others on a host.
fn is_alone(pod: &PodSpec) -> Result<bool, String> {
    let affinity = pod.affinity.as_ref();
    let together = affinity.and_then(|it| it.pod_affinity.as_ref());
    let together = together.and_then(|it| it.required.as_ref());
    if together.is_some_and(|terms| !terms.is_empty()) {
        return Err(unmodelled("the company of other pods (podAffinity)"));
    }
    let apart = affinity.and_then(|it| it.pod_anti_affinity.as_ref());
    let apart = apart.and_then(|it| it.required.as_ref());
    let spread = pod.topology_spread_constraints.iter().flatten();
    let spread = spread.filter(|it| it.when_unsatisfiable == "DoNotSchedule");
    let apart = apart.into_iter().flatten().map(|term| &term.topology_key);
    let keys: Vec<_> = apart.chain(spread.map(|it| &it.topology_key)).collect();
    if let Some(key) = keys.iter().find(|key| **key != HOST_LABEL) {
        return Err(unmodelled(&format!("to be spread over {key}")));
    }
    let sidecars = pod.init_containers.iter().flatten().filter(|it| is_sidecar(it));
    let mut ports = pod.containers.iter().chain(sidecars).flat_map(|it| it.ports.iter().flatten());
    Ok(!keys.is_empty() || ports.any(|port| port.host_port.is_some_and(|number| number > 0)))
}

fn alternatives(pod: &PodSpec, known: &Known<'_>) -> Result<Vec<Vec<Rule>>, String> {
    let selected = pod.node_selector.iter().flatten().map(|(key, value)| NodeSelectorRequirement {
        key: key.clone(),
        operator: "In".to_owned(),
        values: Some(vec![value.clone()]),
    });
    let common = rules(&selected.collect::<Vec<_>>(), known)?;
    let required = pod.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
    let required = required.and_then(|it| it.required.as_ref());
    let Some(required) = required else { return Ok(simplified(vec![common])) };
    let (mut any_of, mut obstacle) = (Vec::new(), "its node affinity matches no node".to_owned());
    for term in &required.node_selector_terms {
        let fields = term.match_fields.as_deref().unwrap_or_default();
        let expressions = term.match_expressions.as_deref().unwrap_or_default();
        match rules(expressions, known) {
            _ if fields.is_empty() && expressions.is_empty() => {}
            _ if fields.iter().any(|field| field.operator == "In") => {
                obstacle = "its node affinity names one node, so a new one would not do".to_owned();
            }
            Ok(own) => any_of.push([common.clone(), own].concat()),
            Err(fault) => obstacle = fault,
        }
    }
    if any_of.is_empty() { Err(obstacle) } else { Ok(simplified(any_of)) }
}

fn simplified(any_of: Vec<Vec<Rule>>) -> Vec<Vec<Rule>> {
    if any_of.iter().any(Vec::is_empty) { Vec::new() } else { any_of }
}

fn rules(all: &[NodeSelectorRequirement], known: &Known<'_>) -> Result<Vec<Rule>, String> {
    all.iter().filter_map(|requirement| rule(requirement, known).transpose()).collect()
}

/// Returns `None` for a requirement that every node meets.
fn rule(requirement: &NodeSelectorRequirement, known: &Known<'_>) -> Result<Option<Rule>, String> {
    let NodeSelectorRequirement { key, operator, values } = requirement;
    let values = values.as_deref().unwrap_or_default();
    let unmet = |have: String| {
        let wanted = format!("{key} {operator} {}", values.join(", "));
        format!("it selects nodes by `{}`, but {have}", wanted.trim())
    };
    let Some((about, choices)) = known.types.and_then(|types| choices(key, types)) else {
        // Each node has a host name, but no pod can know it in advance.
        let own = (key == HOST_LABEL).then_some("");
        return match known.labels.get(key).map(String::as_str).or(own) {
            value if is_met(operator, values, value) => Ok(None),
            Some("") | None => Err(unmet(
                "snugfit does not know its nodes to have such a label; if all do, list it in \
                 engine.kubernetes.labels"
                    .to_owned(),
            )),
            Some(value) => Err(unmet(format!("on snugfit's nodes it is {value}"))),
        };
    };
    let is_negated = is_met(operator, values, None);
    let is_listed = |it: &&str| is_met(operator, values, Some(&label_value(it))) != is_negated;
    let mut listed: Vec<String> =
        choices.into_iter().filter(is_listed).map(str::to_owned).collect();
    listed.sort_unstable();
    listed.dedup();
    match (listed.is_empty(), is_negated) {
        (true, true) => Ok(None),
        (true, false) => Err(unmet("no node type in the catalog has such a label".to_owned())),
        (false, _) => Ok(Some(Rule { about, values: listed, is_negated })),
    }
}

/// The values that a label can take, if it depends on what is bought.
fn choices<'a>(key: &str, types: &'a [NodeType]) -> Option<(Feature, Vec<&'a str>)> {
    Some(match key {
        ARCH_LABEL => (Feature::Arch, vec!["amd64", "arm64"]),
        MARKET_LABEL => (Feature::Market, vec!["on-demand", "spot"]),
        TYPE_LABEL => (Feature::NodeType, types.iter().map(|it| it.name.as_str()).collect()),
        GPU_MODEL_LABEL => {
            (Feature::GpuModel, types.iter().filter_map(|it| it.gpu_model.as_deref()).collect())
        }
        _ => return None,
    })
}

fn is_met(operator: &str, values: &[String], value: Option<&str>) -> bool {
    let is_listed = values.iter().any(|listed| Some(listed.as_str()) == value);
    let number = |text: &str| text.parse::<i64>().ok();
    let numbers = value.and_then(number).zip(values.first().and_then(|it| number(it)));
    match operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(own, bound)| own > bound),
        "Lt" => numbers.is_some_and(|(own, bound)| own < bound),
        _ => false,
    }
}

/// The one value that every alternative demands of a feature, if there is one.
pub(super) fn sole_value(direct: &Direct, about: Feature) -> Option<&str> {
    let mut demanded = direct.any_of.iter().map(|rules| {
        let is_sole = |it: &&Rule| it.about == about && !it.is_negated && it.values.len() == 1;
        rules.iter().find(is_sole).map(|rule| rule.values[0].as_str())
    });
    let first = demanded.next()??;
    demanded.all(|other| other == Some(first)).then_some(first)
}
