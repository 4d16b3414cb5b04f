//! Why a request is refused, and the status that says so.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("send the server's key as `Authorization: Bearer KEY`")]
    NoKey,
    #[error("the key is not this server's")]
    WrongKey,
    #[error("no such route; /openapi.json lists them")]
    NotFound,
    #[error("this route takes another method; /openapi.json says which")]
    WrongMethod,
    #[error("the body did not arrive in time")]
    Slow,
    #[error("the request has more than {0} {1}; send it in parts")]
    TooLarge(usize, &'static str),
    #[error("the server is busy; try again")]
    Busy,
    #[error("the model failed; see the server's messages")]
    Broken,
}

impl Refusal {
    pub fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }
}

pub fn json_reply(body: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

/// The body has vLLM's shape.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, kind) = match self {
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "BadRequestError"),
            Self::NoKey | Self::WrongKey => (StatusCode::UNAUTHORIZED, "AuthenticationError"),
            Self::NotFound => (StatusCode::NOT_FOUND, "NotFoundError"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "BadRequestError"),
            Self::Slow => (StatusCode::REQUEST_TIMEOUT, "RequestTimeoutError"),
            Self::TooLarge(..) => (StatusCode::PAYLOAD_TOO_LARGE, "RequestTooLargeError"),
            // Not 429, which some trainers never retry.
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableError"),
            Self::Broken => (StatusCode::INTERNAL_SERVER_ERROR, "InternalServerError"),
        };
        let (message, code) = (self.to_string(), status.as_u16());
        let error = json!({"message": message, "type": kind, "param": null, "code": code});
        let mut reply = (status, json_reply(&json!({"error": error}))).into_response();
        let hint = match self {
            Self::Busy => Some((header::RETRY_AFTER, "1")),
            Self::NoKey | Self::WrongKey => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        reply.headers_mut().extend(hint.map(|(name, text)| (name, HeaderValue::from_static(text))));
        reply
    }
}
