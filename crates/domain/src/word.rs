//! The unit of ABI-encoded data.

use crate::U256;

pub(crate) const WORD: usize = 32;

/// The word at byte `at`, as an offset or a length.
pub(crate) fn size_at(data: &[u8], at: usize) -> Option<usize> {
    usize::try_from(U256::from_be_slice(data.get(at..)?.get(..WORD)?)).ok()
}
