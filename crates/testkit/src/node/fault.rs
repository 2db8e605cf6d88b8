use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::SimChain;

/// How a node refuses a batch that is too long.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum BatchRefusal {
    /// One error with a null id, as Erigon does.
    BareError,
    /// An array of one error with the first call's id, as geth does.
    OneElement,
    /// Answers up to the limit, then -32003 for each call.
    PerItem,
}

/// What a fault does.
#[derive(Clone)]
#[non_exhaustive]
pub enum Effect {
    /// Answers the whole request with this status, `Retry-After` in seconds, and body.
    Http(u16, Option<u64>, String),
    /// Never answers the request.
    Hang,
    /// Answers the request late.
    Delay(Duration),
    /// Refuses a batch of more calls than this, and answers shorter ones in reverse order.
    BatchLimit(usize, BatchRefusal),
    /// Answers the call with this code and message.
    Error(i64, String),
    /// Answers the call with this result.
    Result(Value),
    /// Alters the call's result.
    Edit(Arc<dyn Fn(&mut Value) + Send + Sync>),
    /// Answers the call from another chain, as a stale backend would.
    Backend(Arc<SimChain>),
}

impl Effect {
    /// An [`Effect::Edit`].
    pub fn edit(edit: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        Self::Edit(Arc::new(edit))
    }

    /// An [`Effect::Error`].
    pub fn error(code: i64, message: &str) -> Self {
        Self::Error(code, message.to_owned())
    }

    pub(super) fn is_per_request(&self) -> bool {
        matches!(self, Self::Http(..) | Self::Hang | Self::Delay(_) | Self::BatchLimit(..))
    }
}

type Condition = Arc<dyn Fn(&Value) -> bool + Send + Sync>;

/// An [`Effect`], and the calls that it applies to.
#[derive(Clone)]
pub struct Fault {
    effect: Effect,
    method: Option<&'static str>,
    condition: Option<Condition>,
    times: Option<u32>,
}

impl Fault {
    /// Applies to every call.
    pub fn always(effect: Effect) -> Self {
        Self { effect, method: None, condition: None, times: None }
    }

    /// Applies to calls of `method`.
    pub fn on(method: &'static str, effect: Effect) -> Self {
        Self { method: Some(method), ..Self::always(effect) }
    }

    /// Only when the call's first parameter is `first`.
    pub fn with_param(self, first: impl Into<Value>) -> Self {
        let first = first.into();
        self.when(move |params| params[0] == first)
    }

    /// Only when the call's parameters satisfy `condition`.
    pub fn when(self, condition: impl Fn(&Value) -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Some(Arc::new(condition)), ..self }
    }

    /// Only this many times, and at least once.
    pub fn times(self, times: u32) -> Self {
        Self { times: Some(times.max(1)), ..self }
    }

    /// Takes the effect of the first fault that applies to `call`, at the level asked for.
    pub(super) fn fire(faults: &mut Vec<Self>, call: &Value, per_request: bool) -> Option<Effect> {
        let at = faults.iter().position(|fault| {
            fault.effect.is_per_request() == per_request
                && fault.method.is_none_or(|method| call["method"] == method)
                && fault.condition.as_ref().is_none_or(|condition| condition(&call["params"]))
        })?;
        faults[at].times = faults[at].times.map(|times| times - 1);
        Some(if faults[at].times == Some(0) {
            faults.remove(at).effect
        } else {
            faults[at].effect.clone()
        })
    }
}
