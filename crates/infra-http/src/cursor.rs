//! A row's place in an order, as text that a client passes back.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use prism_domain::internal::{Place, Search};
use sha2::{Digest, Sha256};

/// Under another order, the same values would silently mean another place.
fn seal(search: &Search) -> Vec<u8> {
    Sha256::digest(format!("{} {:?}", search.table.name, search.order))[..3].to_vec()
}

pub(crate) fn write(search: &Search, place: &Place) -> String {
    BASE64.encode([seal(search), serde_json::json!(place).to_string().into()].concat())
}

/// `None` unless it was written for the same table and order.
pub(crate) fn read(search: &Search, text: &str) -> Option<Place> {
    let bytes = BASE64.decode(text).ok()?;
    let place: Place = serde_json::from_slice(bytes.strip_prefix(&*seal(search))?).ok()?;
    (place.len() == search.order.len()).then_some(place)
}
