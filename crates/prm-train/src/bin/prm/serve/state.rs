//! What a route is handed: the server's state, and the request's body.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use metrics_exporter_prometheus::PrometheusHandle;
use prm_data::{ReadOptions, Splitter};
use prm_train::Scorer;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::error::Refusal;
use super::queue::Queue;

/// How long a body may take to arrive.
const BODY_TIME: Duration = Duration::from_secs(30);

pub type Shared = State<Arc<Server>>;

/// What every route can reach.
pub struct Server {
    pub model: String,
    pub scorer: Arc<Scorer>,
    pub queue: Queue,
    pub splitter: Splitter,
    pub reading: ReadOptions,
    pub step_tag: String,
    pub floor: f64,
    pub max_body: usize,
    pub key: Option<String>,
    pub requests: Semaphore,
    pub metrics: PrometheusHandle,
}

/// A JSON body, whatever content type it claims.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Server>> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, Refusal> {
        let bytes = tokio::time::timeout(BODY_TIME, Bytes::from_request(request, server)).await;
        let bytes = bytes.map_err(|_| Refusal::Slow)?.map_err(|cause| match cause.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Refusal::TooLarge(server.max_body, "bytes"),
            _ => Refusal::invalid(cause),
        })?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(text).map(Self).map_err(Refusal::invalid)
    }
}
