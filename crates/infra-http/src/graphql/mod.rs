//! `POST /graphql`.

mod arguments;
mod error;
mod limits;
mod load;
mod model;
mod names;
mod resolve;
mod sdl;

use std::sync::{Arc, Mutex, PoisonError};

use apollo_compiler::{
    ExecutableDocument, Schema, introspection,
    parser::Parser,
    request::{RequestError, coerce_variable_values},
    resolvers::Execution,
    response::{ExecutionResponse, GraphQLError, JsonMap},
    validation::{DiagnosticList, Valid},
};
use axum::{
    Json,
    body::{Body, to_bytes},
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use prism_domain::{internal::Table, ports::StoreError};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    runtime::Handle,
    sync::Semaphore,
    time::{Instant, timeout},
};

use self::{error::Refusal, limits::Survey, model::Model, resolve::Root};
use crate::Api;

const MOST_ERRORS: usize = 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    query: String,
    operation_name: Option<String>,
    variables: Option<JsonMap>,
}

/// A request that is not run.
struct Rejection(StatusCode, Vec<GraphQLError>);

impl Rejection {
    fn new(status: StatusCode, message: impl ToString) -> Self {
        Self(status, vec![GraphQLError::new(message.to_string(), None, &Default::default())])
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::new(StatusCode::OK, refusal)
    }
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl From<RequestError> for Rejection {
    fn from(error: RequestError) -> Self {
        Self::new(StatusCode::OK, error.message())
    }
}

impl From<DiagnosticList> for Rejection {
    fn from(errors: DiagnosticList) -> Self {
        Self(StatusCode::OK, errors.iter().take(MOST_ERRORS).map(|it| it.to_json()).collect())
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "errors": self.1 }))).into_response()
    }
}

/// The schema for one set of derived tables.
struct Edition {
    derived: Vec<Arc<Table>>,
    model: Model,
    schema: Valid<Schema>,
}

impl Edition {
    fn parse(&self, query: &str) -> Result<Valid<ExecutableDocument>, Rejection> {
        let mut parser = Parser::new().recursion_limit(limits::DEPTH).token_limit(limits::TOKENS);
        let document = parser.parse_executable(&self.schema, query, "query");
        Ok(document.map_err(|it| it.errors)?.validate(&self.schema).map_err(|it| it.errors)?)
    }

    /// Whether `document` reads a derived table, or the schema itself.
    fn may_be_outdated_for(&self, document: &ExecutableDocument) -> bool {
        let mut roots = document.operations.iter().flat_map(|it| it.root_fields(document));
        roots.any(|field| self.model.entity(&field.name).is_none_or(|it| it.table.is_derived()))
    }
}

pub(crate) struct GraphQl {
    api: Arc<Api>,
    edition: Mutex<Option<Arc<Edition>>>,
    /// Each running request has a thread, and needs a connection.
    turns: Arc<Semaphore>,
}

impl GraphQl {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        let turns = Arc::new(Semaphore::new(api.query_connections));
        Self { api, edition: Mutex::default(), turns }
    }

    /// Readers keep a derived table's old columns until the new ones have caught up, whatever the
    /// config says.
    fn edition(&self) -> Result<Arc<Edition>, Rejection> {
        let derived = Handle::current().block_on(self.api.queries.derived_tables())?;
        let mut known = self.edition.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(edition) = known.as_ref().filter(|it| it.derived == derived) {
            return Ok(edition.clone());
        }
        let model = Model::new(&self.api, &derived);
        let sdl = sdl::write(&model, self.api.networks.len() == 1);
        let schema = Schema::parse_and_validate(sdl, "schema").map_err(|it| it.errors)?;
        Ok(known.insert(Arc::new(Edition { derived, model, schema })).clone())
    }

    /// `query`, with the schema that it is valid in.
    fn parse(&self, query: &str) -> Result<(Arc<Edition>, Valid<ExecutableDocument>), Rejection> {
        let known = self.edition.lock().unwrap_or_else(PoisonError::into_inner).clone();
        // Only the derived tables change, so most queries needn't ask the database about those.
        if let Some(known) = known
            && let Ok(document) = known.parse(query)
            && !known.may_be_outdated_for(&document)
        {
            return Ok((known, document));
        }
        let edition = self.edition()?;
        edition.parse(query).map(|document| (edition, document))
    }

    fn run(&self, request: Request) -> Result<ExecutionResponse, Rejection> {
        let deadline = Instant::now() + limits::TIME;
        let (edition, document) = self.parse(&request.query)?;
        let Edition { model, schema, .. } = &*edition;
        let operation = document.operations.get(request.operation_name.as_deref())?;
        let variables =
            coerce_variable_values(schema, operation, &request.variables.unwrap_or_default())?;
        let mut survey = Survey::new(&document, &variables);
        survey.add(&operation.selection_set, 0)?;
        introspection::check_max_depth(&document, operation)?;

        let read = model.entities.iter().filter(|it| survey.names.contains(&("Query", &*it.field)));
        let (mut tables, mut snapshot) = (Vec::from_iter(read.map(|it| it.table.clone())), None);
        if !tables.is_empty() {
            tables.retain(|table| table.is_derived());
            let opened = Handle::current().block_on(self.api.queries.open(&tables))?;
            snapshot.insert(opened).limit_weight(limits::ANSWER_BYTES);
        }
        let (api, snapshot) = (&*self.api, snapshot.into());
        let root = Root { api, model, snapshot, deadline, spent: <_>::default() };
        let mut response = Execution::new(schema, &document)
            .operation(operation)
            .coerced_variable_values(&variables)
            .enable_schema_introspection(true)
            .execute_sync(&root)?;
        root.spent.check_bytes()?;
        for GraphQLError { message, .. } in &mut response.errors {
            *message = message.trim_start_matches("resolver error: ").to_owned();
        }
        Ok(response)
    }
}

async fn read(body: Body) -> Result<Request, Rejection> {
    let too_slow =
        |_| Rejection::new(StatusCode::REQUEST_TIMEOUT, "the request's body did not come");
    let bytes =
        timeout(limits::TIME, to_bytes(body, limits::BODY_BYTES)).await.map_err(too_slow)?;
    let bytes = bytes.map_err(|_| {
        let why = format!("a request may have {} KiB at most", limits::BODY_BYTES >> 10);
        Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, why)
    })?;
    serde_json::from_slice(&bytes).map_err(|error| {
        let why = format!(r#"send a JSON object such as {{"query": "…"}}: {error}"#);
        Rejection::new(StatusCode::BAD_REQUEST, why)
    })
}

pub(crate) async fn answer(State(graphql): State<Arc<GraphQl>>, body: Body) -> Response {
    let outcome = async {
        let request = read(body).await?;
        let turn = timeout(limits::TIME, graphql.turns.clone().acquire_owned()).await;
        let busy = |_| Rejection::new(StatusCode::SERVICE_UNAVAILABLE, "prism is busy; try again");
        let turn = turn.map_err(busy)?;
        // Parsing a query and writing its answer must not hold up ingestion's tasks.
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            graphql.run(request).map(Json).into_response()
        });
        work.await.map_err(|error| Rejection::new(StatusCode::INTERNAL_SERVER_ERROR, error))
    };
    outcome.await.into_response()
}
