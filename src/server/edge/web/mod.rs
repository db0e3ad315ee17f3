//! What a node tells probes, Prometheus and people.

mod page;
mod scrape;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use allot_proto::internal::Caller;
use allot_proto::v1::coordinator_server;
use allot_transport as transport;
use axum::Router;
use axum::extract::{Extension, State};
use axum::http::uri::Uri;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::connection::Connection;
use super::health::Health;
use crate::metrics::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The page needs no script, so none can run, whatever a scan is called.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";
const HEALTH_INTERVAL: Duration = Duration::from_millis(500);

type Node = State<Arc<Health>>;
/// Only the main port has one.
type Visit = Option<Extension<Arc<Connection>>>;

/// These are served on both ports.
pub(super) fn probes(node: &Arc<Health>, counters: Arc<Metrics>) -> Router {
    let metrics = async move |State(node): Node, visit: Visit| {
        let viewer = viewer(&node, visit);
        ([(header::CONTENT_TYPE, OPEN_METRICS)], scrape::render(&node, &counters, &viewer).await)
    };
    Router::new()
        .route("/livez", get("ok\n"))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .with_state(node.clone())
}

pub(super) fn site(node: &Arc<Health>, is_on_loopback: bool) -> Router {
    let page = async move |State(node): Node, visit: Visit, headers: HeaderMap| -> Response {
        if is_on_loopback && !names_this_machine(&headers) {
            return (StatusCode::FORBIDDEN, "open the page as localhost, or by IP address\n")
                .into_response();
        }
        let page = Html(page::render(&node, &viewer(&node, visit)).await.into_string());
        ([(header::CONTENT_SECURITY_POLICY, POLICY)], page).into_response()
    };
    Router::new().route("/", get(page)).with_state(node.clone())
}

/// Where clients need a certificate, a visitor of the plain port is a client with no name.
fn viewer(node: &Health, visit: Visit) -> Option<Caller> {
    visit.map_or_else(|| node.tls.as_ref().map(|_| Caller::default()), |visit| visit.caller())
}

/// Anybody may ask these, so they give no reasons, which could name other nodes.
pub(super) fn bare_probes(node: &Arc<Health>) -> Router {
    Router::new()
        .route("/livez", get(StatusCode::OK))
        .route("/readyz", get(async |node: Node| readyz(node).await.0))
        .with_state(node.clone())
}

/// Keeps gRPC's health service in step with `/readyz`.
pub(super) async fn report_health(node: Arc<Health>, reporter: HealthReporter) {
    let mut reported = None;
    loop {
        let is_ready = node.check_ready().await.is_ok();
        if reported.replace(is_ready) != Some(is_ready) {
            set_health(&reporter, is_ready).await;
        }
        tokio::time::sleep(HEALTH_INTERVAL).await;
    }
}

pub(super) async fn set_health(reporter: &HealthReporter, is_ready: bool) {
    let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in ["", coordinator_server::SERVICE_NAME] {
        reporter.set_service_status(service, status).await;
    }
}

async fn readyz(State(node): Node) -> (StatusCode, String) {
    match node.check_ready().await {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
    }
}

/// Another site could point its own name at loopback, and so have a browser read the page for it.
fn names_this_machine(headers: &HeaderMap) -> bool {
    let uri = headers.get(header::HOST).and_then(|host| Uri::try_from(host.as_bytes()).ok());
    uri.is_some_and(|uri| {
        transport::host(&uri) == "localhost" || transport::host(&uri).parse::<IpAddr>().is_ok()
    })
}
