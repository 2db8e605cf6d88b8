use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use prism_domain::ports::StoreError;
use serde_json::{Value, json};

/// An answer other than 200: a JSON object with at least `error`.
pub(crate) struct ApiError {
    status: StatusCode,
    body: Value,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, body: json!({ "error": message.into() }) }
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(crate) fn bad_parameter(name: &str, problem: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("`{name}` {problem}"))
            .with("parameter", name.into())
    }

    pub(crate) fn with(mut self, field: &str, value: Value) -> Self {
        self.body[field] = value;
        self
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self.body)).into_response()
    }
}
