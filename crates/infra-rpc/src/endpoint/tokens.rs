//! Asking a token about itself, and telling its refusal from the endpoint's.

use prism_domain::{Address, BlockNumber, Bytes, internal::Token, ports::SourceFault};
use serde_json::{Value, json};

use super::{
    Endpoint, Failure, Kind, Terms, Weight,
    retry::{Repeats, TrackRecord},
};
use crate::wire::Quantity;

const CALL: &str = "eth_call";
/// Ample for a proxy. It also bounds an answer to about a megabyte, since memory costs gas.
const GAS: &str = "0x1e8480";
/// A token's refusal says nothing of the endpoint's load.
const FOR_TOKEN: Terms = Terms::new(Weight::Light, TrackRecord::Untried);
const FOR_ENDPOINT: Terms = Terms::new(Weight::Light, TrackRecord::Routine);
/// How nodes usually say that the code has failed. Other words take a few more calls.
const EXECUTION_FAILED: [&str; 5] =
    ["revert", "invalid opcode", "out of gas", "invalid jump", "vm execution error"];
const DOUBTS: usize = 3;

fn call(to: Address, selector: &[u8], block: &str) -> Value {
    json!([{ "to": to, "data": Bytes::copy_from_slice(selector), "gas": GAS }, block])
}

impl Endpoint {
    pub(crate) async fn token(
        &self,
        address: Address,
        seen_in: BlockNumber,
    ) -> Result<Token, SourceFault> {
        // `latest` may reach a backend that has yet to see the token set up.
        let head = self.call::<Quantity<u64>>("eth_blockNumber", &json!([]), FOR_ENDPOINT).await?.0;
        if head < seen_in {
            return Err(SourceFault::Missing(format!("block {seen_in}")));
        }
        Ok(Token::from_answers(self.answers(address, &format!("{head:#x}")).await?))
    }

    /// One call at a time, so that a block's call never waits behind more.
    async fn answers(&self, token: Address, block: &str) -> Result<[Option<Bytes>; 3], Failure> {
        let mut answers = [None, None, None];
        for (answer, selector) in answers.iter_mut().zip(Token::SELECTORS) {
            *answer = self.answer(&call(token, &selector, block), block).await?;
        }
        Ok(answers)
    }

    /// `None` if the token's code fails.
    async fn answer(&self, params: &Value, block: &str) -> Result<Option<Bytes>, Failure> {
        let mut repeats = Repeats::default();
        loop {
            let failure = match self.request_one(CALL, params, FOR_TOKEN).await {
                Ok(answer) => return Ok(Some(answer)),
                Err(failure) => failure,
            };
            let words = failure.detail.to_lowercase();
            if failure.sent && EXECUTION_FAILED.iter().any(|known| words.contains(known)) {
                return Ok(None);
            }
            if failure.ends_the_attempt() || failure.kind == Kind::NoSuchMethod {
                return Err(failure);
            }
            // A call that runs no code shows whether the endpoint is at fault.
            let control = call(Address::ZERO, &[], block);
            self.request_one::<Bytes>(CALL, &control, FOR_ENDPOINT).await?;
            if !repeats.allow(DOUBTS).await {
                let is_the_endpoints =
                    matches!(failure.kind, Kind::Throttled | Kind::NotFound | Kind::Broken);
                return if is_the_endpoints { Err(failure) } else { Ok(None) };
            }
        }
    }
}
