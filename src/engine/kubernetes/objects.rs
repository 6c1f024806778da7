//! The Kubernetes objects that the engine reads, with only the fields that it uses.
//!
//! k8s-openapi's whole objects are slow to compile, because serde generates code for every field
//! under them. Its small types are used as they are. Taints and tolerations must stay whole,
//! because the engine writes them back.
//!
//! As in k8s-openapi, unknown fields are ignored, and a missing or null field takes its default.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps, authentication,
        authentication::v1::TokenReviewStatus,
        authorization,
        authorization::v1::SubjectAccessReviewStatus,
        batch,
        core::v1::{self as core_v1, ContainerStateWaiting, NodeSelector, Taint, Toleration},
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{ObjectMeta, Time},
    },
};
use serde::{Deserialize, de::IgnoredAny};
use serde_with::{As, DefaultOnNull};

/// Defines an object with `metadata` and the given fields. Its kind and its URL are those of the
/// k8s-openapi type after `as`.
macro_rules! object {
    ($name:ident as $whole:ty { $($field:ident: $type:ty),* }) => {
        #[derive(Clone, Debug, Deserialize)]
        pub(super) struct $name {
            #[serde(default, with = "As::<DefaultOnNull>")]
            pub metadata: ObjectMeta,
            $(pub $field: Option<$type>,)*
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = <$whole as k8s_openapi::Resource>::API_VERSION;
            const GROUP: &'static str = <$whole as k8s_openapi::Resource>::GROUP;
            const KIND: &'static str = <$whole as k8s_openapi::Resource>::KIND;
            const VERSION: &'static str = <$whole as k8s_openapi::Resource>::VERSION;
            const URL_PATH_SEGMENT: &'static str = <$whole as k8s_openapi::Resource>::URL_PATH_SEGMENT;
            type Scope = <$whole as k8s_openapi::Resource>::Scope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

object!(Pod as core_v1::Pod { spec: PodSpec, status: PodStatus });
object!(Node as core_v1::Node { spec: NodeSpec, status: NodeStatus });
object!(DaemonSet as apps::v1::DaemonSet { spec: DaemonSetSpec });
object!(BatchJob as batch::v1::Job { status: JobStatus });
object!(Secret as core_v1::Secret {});
object!(Event as core_v1::Event { message: String });
object!(TokenReview as authentication::v1::TokenReview { status: TokenReviewStatus });
object!(SelfSubjectAccessReview as authorization::v1::SelfSubjectAccessReview {
    status: SubjectAccessReviewStatus
});

impl kube::api::Log for Pod {}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub affinity: Option<Affinity>,
    #[serde(default, with = "As::<DefaultOnNull>")]
    pub containers: Vec<Container>,
    pub init_containers: Option<Vec<Container>>,
    pub node_name: Option<String>,
    pub node_selector: Option<BTreeMap<String, String>>,
    pub overhead: Option<BTreeMap<String, Quantity>>,
    pub resource_claims: Option<Vec<IgnoredAny>>,
    pub resources: Option<ResourceRequirements>,
    pub service_account_name: Option<String>,
    pub tolerations: Option<Vec<Toleration>>,
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Container {
    pub args: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub ports: Option<Vec<ContainerPort>>,
    pub resources: Option<ResourceRequirements>,
    pub restart_policy: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ContainerPort {
    pub host_port: Option<i32>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct ResourceRequirements {
    pub limits: Option<BTreeMap<String, Quantity>>,
    pub requests: Option<BTreeMap<String, Quantity>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Affinity {
    pub node_affinity: Option<AffinityRules<NodeSelector>>,
    pub pod_affinity: Option<AffinityRules<Vec<PodAffinityTerm>>>,
    pub pod_anti_affinity: Option<AffinityRules<Vec<PodAffinityTerm>>>,
}

/// Preferred rules are left out, because they never keep a pod off a node.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct AffinityRules<T> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<T>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PodAffinityTerm {
    #[serde(default, with = "As::<DefaultOnNull>")]
    pub topology_key: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TopologySpreadConstraint {
    #[serde(default, with = "As::<DefaultOnNull>")]
    pub topology_key: String,
    #[serde(default, with = "As::<DefaultOnNull>")]
    pub when_unsatisfiable: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PodStatus {
    pub conditions: Option<Vec<Condition>>,
    pub container_statuses: Option<Vec<ContainerStatus>>,
    pub init_container_statuses: Option<Vec<ContainerStatus>>,
    pub message: Option<String>,
    pub nominated_node_name: Option<String>,
    pub phase: Option<String>,
    pub reason: Option<String>,
    pub start_time: Option<Time>,
}

/// A condition of a pod or of a node.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Condition {
    pub message: Option<String>,
    pub reason: Option<String>,
    #[serde(default, with = "As::<DefaultOnNull>")]
    pub status: String,
    #[serde(default, rename = "type", with = "As::<DefaultOnNull>")]
    pub type_: String,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct ContainerStatus {
    #[serde(default, with = "As::<DefaultOnNull>")]
    pub image: String,
    #[serde(default, with = "As::<DefaultOnNull>")]
    pub name: String,
    pub state: Option<ContainerState>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct ContainerState {
    pub running: Option<IgnoredAny>,
    pub terminated: Option<ContainerStateTerminated>,
    pub waiting: Option<ContainerStateWaiting>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ContainerStateTerminated {
    #[serde(default, with = "As::<DefaultOnNull>")]
    pub exit_code: i32,
    pub finished_at: Option<Time>,
    pub message: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct NodeSpec {
    pub taints: Option<Vec<Taint>>,
    pub unschedulable: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct NodeStatus {
    pub allocatable: Option<BTreeMap<String, Quantity>>,
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct DaemonSetSpec {
    #[serde(default, with = "As::<DefaultOnNull>")]
    pub template: PodTemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct PodTemplateSpec {
    pub spec: Option<PodSpec>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct JobStatus {
    pub failed: Option<i32>,
    pub succeeded: Option<i32>,
}
