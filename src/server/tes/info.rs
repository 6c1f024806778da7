//! What the server says of itself.

use axum::{Json, extract::State};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{server::App, tes};

const NAME: &str = env!("CARGO_PKG_NAME");
const DESCRIPTION: &str = env!("CARGO_PKG_DESCRIPTION");
const REMOTE_STORAGE: [&str; 5] = ["s3://", "gs://", "az://", "http://", "https://"];

#[derive(Serialize, ToSchema)]
#[schema(as = tesServiceInfo)]
pub(super) struct Info {
    id: String,
    name: &'static str,
    #[serde(rename = "type")]
    service_type: ServiceType,
    description: &'static str,
    organization: Organization,
    version: &'static str,
    storage: Vec<String>,
    #[serde(rename = "tesResources_backend_parameters")]
    backend_parameters: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = tesServiceType)]
struct ServiceType {
    group: &'static str,
    artifact: &'static str,
    version: &'static str,
}

/// Whoever runs the server, who is known only by the cluster's name.
#[derive(Serialize, ToSchema)]
#[schema(as = tesOrganization)]
struct Organization {
    name: String,
    url: String,
}

/// Toil crashes on any further key.
#[derive(Serialize, ToSchema)]
#[schema(as = tesLegacyServiceInfo)]
pub(super) struct LegacyInfo {
    name: &'static str,
    doc: &'static str,
    storage: Vec<String>,
}

/// Describes the service, its storage and its backend parameters
#[utoipa::path(get, path = "/ga4gh/tes/v1/service-info", tag = "TES",
    operation_id = "GetServiceInfo", responses((status = OK, body = Info)))]
pub(super) async fn current(State(app): State<App>) -> Json<Info> {
    let cluster = app.service.settings().cluster.clone();
    Json(Info {
        id: format!("{NAME}.{cluster}.{}", app.service.store().id()),
        name: NAME,
        service_type: ServiceType { group: "org.ga4gh", artifact: "tes", version: "1.1.0" },
        description: DESCRIPTION,
        organization: Organization { name: cluster, url: app.url.to_string() },
        version: env!("CARGO_PKG_VERSION"),
        storage: storage(&app),
        backend_parameters: tes::parameter_keys().map(str::to_owned).collect(),
    })
}

/// Describes the service as TES did before 1.0
#[utoipa::path(get, path = "/ga4gh/tes/v1/tasks/service-info", tag = "TES",
    operation_id = "GetLegacyServiceInfo", responses((status = OK, body = LegacyInfo)))]
pub(super) async fn legacy(State(app): State<App>) -> Json<LegacyInfo> {
    Json(LegacyInfo { name: NAME, doc: DESCRIPTION, storage: storage(&app) })
}

/// Toil mounts its job store only if that starts with one of these strings.
fn storage(app: &App) -> Vec<String> {
    let local = app.runner.allowed_paths.iter().map(|path| format!("file://{}", path.display()));
    local.chain(REMOTE_STORAGE.map(str::to_owned)).collect()
}
