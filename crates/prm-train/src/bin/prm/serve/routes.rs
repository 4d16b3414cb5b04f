//! The routes, and what every request goes through.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::{DefaultBodyLimit, MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use metrics::{counter, gauge, histogram};
use subtle::ConstantTimeEq;

use super::error::{Refusal, json_reply};
use super::state::{Server, Shared};
use super::{pooling, reward, score};

/// How many requests one with the largest body counts as.
const LARGEST_WEIGHT: f64 = 16.0;
const PAGE_POLICY: &str =
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'";

pub fn router(server: Arc<Server>) -> Router {
    let file = |kind, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    let page = ([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(include_str!("page.html")));
    Router::new()
        .route("/v1/score", post(score::answer))
        .route("/pooling", post(pooling::answer))
        .route("/get_reward", post(reward::answer))
        .route_layer(from_fn_with_state(server.clone(), admit))
        .route("/health", get(health))
        .route("/metrics", get(report_metrics))
        .route("/openapi.json", file("application/json", include_str!("openapi.json")))
        .route("/page.js", file("text/javascript", include_str!("page.js")))
        .route("/", get(move || async move { page }))
        .route_layer(from_fn(measure))
        .fallback(async || Refusal::NotFound)
        .method_not_allowed_fallback(async || Refusal::WrongMethod)
        .layer(DefaultBodyLimit::max(server.max_body))
        .with_state(server)
}

/// Checks the key and the number of requests, before any body is read.
async fn admit(State(server): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    if let Some(key) = &server.key {
        let given = request.headers().get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
        let (scheme, given) = given.and_then(|given| given.split_once(' ')).unwrap_or_default();
        if !scheme.eq_ignore_ascii_case("bearer") || given.as_bytes().ct_ne(key.as_bytes()).into() {
            return Err(Refusal::Unauthorised);
        }
    }
    let bytes = request.body().size_hint().upper().unwrap_or(u64::MAX) as f64;
    let weight =
        (LARGEST_WEIGHT * bytes / server.max_body as f64).ceil().clamp(1.0, LARGEST_WEIGHT);
    let _place = server.requests.try_acquire_many(weight as u32).map_err(|_| Refusal::Busy)?;
    Ok(next.run(request).await)
}

async fn measure(route: MatchedPath, request: Request, next: Next) -> Response {
    let (started, route) = (Instant::now(), route.as_str().to_owned());
    let reply = next.run(request).await;
    let status = reply.status().as_str().to_owned();
    counter!("prm_requests_total", "route" => route.clone(), "status" => status).increment(1);
    histogram!("prm_request_seconds", "route" => route).record(started.elapsed());
    reply
}

async fn health(State(server): Shared) -> Response {
    let threshold = server.scorer.threshold().value;
    let facts = serde_json::json!({"status": "ok", "threshold": threshold});
    json_reply(&facts)
}

async fn report_metrics(State(server): Shared) -> impl IntoResponse {
    gauge!("prm_queue_tokens").set(server.queue.tokens() as f64);
    server.metrics.render()
}
