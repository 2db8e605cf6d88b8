//! Server-sent events. A reader's place is its last event's id, so any replica can serve it.

mod feed;
mod filter;
mod source;
mod step;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use axum::{
    Extension,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use prism_domain::{
    Name,
    internal::{Bookmark, Includable, Subscription, suggest},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::filter::address_columns;
use self::{
    feed::{Feed, Slot},
    filter::AddressFilter,
    source::Source,
    step::ReadPlan,
};
use crate::{
    Api, connections::Endless, error::ApiError, guard::TOKEN_PARAMETER, params::Params,
    rest::no_network,
};

/// Those that are no filters.
pub(crate) const OWN_PARAMETERS: [&str; 3] = ["include", "last_event_id", TOKEN_PARAMETER];

/// Each asks the database by itself.
const MOST_FEEDS: usize = 64;
/// How many reads at once are for readers that are behind. Other connections stay free for the tip.
const READS_BEHIND: usize = 2;
/// Proxies close a connection that is silent for long.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// A reader that is starting has one of the API's usual places, which a health check needs too.
const START_TIME: Duration = Duration::from_secs(1);
const RETRY: &str = "retry: 1000";

/// A network, and the sorted names of an `include`.
type FeedKey = (Name, Option<Vec<String>>);

/// All live readers of one config.
pub(crate) struct Hub {
    api: Arc<Api>,
    feeds: Mutex<HashMap<FeedKey, Weak<Feed>>>,
    readers: Arc<Semaphore>,
    reads_behind: Arc<Semaphore>,
    replaced: CancellationToken,
    /// When a start last took too long.
    setback: Mutex<Option<Instant>>,
}

fn busy(why: String) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why)
}

impl Hub {
    pub(crate) fn new(api: Arc<Api>, replaced: CancellationToken) -> Self {
        let [readers, reads_behind] =
            [api.most_live_readers, READS_BEHIND].map(|count| Arc::new(Semaphore::new(count)));
        Self {
            api,
            feeds: Mutex::default(),
            readers,
            reads_behind,
            replaced,
            setback: Mutex::default(),
        }
    }

    /// As [`Live::start`](prism_domain::internal::Live::start). For a moment after it has taken too
    /// long, it fails at once.
    async fn start(
        &self,
        network: &Name,
        subscription: &Subscription,
        from: Option<Bookmark>,
    ) -> Result<Option<Bookmark>, String> {
        let setback = || self.setback.lock().unwrap_or_else(PoisonError::into_inner);
        let too_slow = || Err("the database is busy or down".to_owned());
        if setback().is_some_and(|at| at.elapsed() < START_TIME) {
            return too_slow();
        }
        let start = async {
            let _turn = self.reads_behind.acquire().await;
            self.api.live.start(network, subscription, from).await
        };
        match timeout(START_TIME, start).await {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(_) => {
                if setback().replace(Instant::now()).is_none_or(|at| at.elapsed() > START_TIME) {
                    tracing::warn!(%network, "live readers are asked to come again, since the database is busy or down");
                }
                too_slow()
            }
        }
    }

    fn feed(&self, key: FeedKey, source: Source) -> Result<Arc<Feed>, ApiError> {
        let mut feeds = self.feeds.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(feed) = feeds.get(&key).and_then(Weak::upgrade) {
            return Ok(feed);
        }
        feeds.retain(|_, feed| feed.strong_count() > 0);
        if feeds.len() >= MOST_FEEDS {
            return Err(busy(format!("readers already have {MOST_FEEDS} different `include`s")));
        }
        let feed = Arc::new(Feed::new(source));
        feeds.insert(key, Arc::downgrade(&feed));
        Ok(feed)
    }
}

fn resumed_at(headers: &HeaderMap, params: &mut Params) -> Result<Option<Bookmark>, ApiError> {
    // A browser sends the header when it reconnects, with the URL that it began with.
    let header = headers.get("last-event-id").map(|it| String::from_utf8_lossy(it.as_bytes()));
    let parameter = params.take::<String>("last_event_id")?;
    let (name, text) = match header.as_deref().filter(|text| !text.is_empty()) {
        Some(text) => ("Last-Event-ID", Some(text)),
        None => ("last_event_id", parameter.as_deref().filter(|text| !text.is_empty())),
    };
    let bookmark = text.map(str::parse::<Bookmark>).transpose();
    bookmark.map_err(|why| ApiError::bad_parameter(name, &why.to_string()))
}

fn included(params: &mut Params, known: &Includable) -> Result<Option<Vec<String>>, ApiError> {
    let Some(text) = params.take::<String>("include")? else { return Ok(None) };
    let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
    let names = std::collections::BTreeSet::from_iter(names);
    for name in &names {
        if let Some(advice) = Includable::advice(std::slice::from_ref(known), name) {
            let why =
                format!("has `{name}`, which is no table or contract of this network; {advice}");
            return Err(ApiError::bad_parameter("include", &why));
        }
    }
    Ok(Some(names.into_iter().map(str::to_owned).collect()))
}

pub(crate) async fn answer(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    mut params: Params,
) -> Result<Response, ApiError> {
    let api = &hub.api;
    let (name, configured) =
        api.network(&params.path::<String>("network")?).ok_or_else(no_network)?;
    let includable = Includable::new(&configured.index, &configured.contracts);
    let (include, from) = (included(&mut params, &includable)?, resumed_at(&headers, &mut params)?);
    let subscription = includable.subscribe(include.as_deref());
    params.take::<String>(TOKEN_PARAMETER)?;
    let filter = AddressFilter::take(&mut params, &subscription.tables)?;
    if let Some(other) = params.any_other() {
        let advice = suggest(other, &Vec::from_iter(address_columns(&subscription.tables)));
        let why = format!(
            "is not a parameter of this route, nor an address of an included table; {advice}"
        );
        return Err(ApiError::bad_parameter(other, &why));
    }
    let place = hub.readers.clone().try_acquire_owned().map_err(|_| {
        busy(format!("this instance already has {} live readers", api.most_live_readers))
    })?;

    let plan = if from.is_some() { ReadPlan::BEHIND } else { ReadPlan::AT_TIP };
    let bookmark = match hub.start(name, &subscription, from).await {
        Ok(Some(bookmark)) => bookmark,
        Ok(None) => {
            let why = "that event is of another database or network, or what follows it is pruned; read the tables again, and connect with no id";
            return Err(ApiError::new(StatusCode::GONE, why));
        }
        // A browser tries again after a response that ends, and never after an error status.
        Err(why) => {
            return Ok(respond(
                format!(": {}\n{RETRY}\n\n", why.replace(['\r', '\n'], " ")).into(),
            ));
        }
    };
    let source = Source {
        api: api.clone(),
        network: name.clone(),
        subscription,
        committed: configured.committed.clone(),
        reads_behind: hub.reads_behind.clone(),
        horizon: <_>::default(),
        trouble: <_>::default(),
    };
    let feed = hub.feed((name.clone(), include), source)?;
    // An event with no data fires nothing in a browser, and gives it the id to come back with.
    let greeting = Bytes::from(format!("{RETRY}\nid: {bookmark}\n\n"));
    let reader = Reader { slot: feed.slot(&bookmark, plan), feed, filter, bookmark, _place: place };
    let events = stream::unfold(reader, async |mut reader| Some((reader.next().await?, reader)));
    let events =
        stream::iter([greeting]).chain(events.take_until(hub.replaced.clone().cancelled_owned()));
    Ok(respond(Body::from_stream(events.map(Ok::<_, Infallible>))))
}

fn respond(events: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        // nginx would hold events back.
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Extension(Endless), events).into_response()
}

/// It asks for a step only when its client has taken the last, so nothing queues up for a slow one.
struct Reader {
    feed: Arc<Feed>,
    filter: AddressFilter,
    bookmark: Bookmark,
    /// What follows the bookmark.
    slot: Arc<Slot>,
    _place: OwnedSemaphorePermit,
}

impl Reader {
    /// The next events, or else a heartbeat. `None` if the database has become another.
    async fn next(&mut self) -> Option<Bytes> {
        let heartbeat = Instant::now() + HEARTBEAT;
        while let Ok(step) = timeout_at(heartbeat, self.slot.step()).await {
            let step = step?;
            self.bookmark = step.next().clone();
            self.slot = self.feed.slot(&self.bookmark, step.plan);
            let events = step.events(&self.filter);
            if !events.is_empty() {
                return Some(events);
            }
        }
        Some(format!("id: {}\n\n", self.bookmark).into())
    }
}
