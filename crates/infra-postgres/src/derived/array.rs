//! An array in PostgreSQL's binary form, whose elements can be picked without knowing their type.

use sqlx::{
    Encode, Postgres, Row, Type, ValueRef,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgRow, PgTypeInfo},
};

use crate::sql::Result;

/// The number of dimensions, the flags and the type. The length and the first index follow.
const PREAMBLE: usize = 12;
const HEADER: usize = PREAMBLE + 8;

/// It has one dimension.
pub(super) struct Array {
    type_info: PgTypeInfo,
    bytes: Vec<u8>,
}

/// `None` is NULL.
pub(super) type Element<'a> = Option<&'a [u8]>;

impl Array {
    pub(super) fn read(row: &PgRow, at: usize) -> Result<Self> {
        let value = row.try_get_raw(at)?;
        let bytes = value.as_bytes().map_err(sqlx::Error::Decode)?.to_vec();
        Ok(Self { type_info: value.type_info().into_owned(), bytes })
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn elements(&self) -> Vec<Element<'_>> {
        let mut rest = self.bytes.get(HEADER..).unwrap_or_default();
        Vec::from_iter(std::iter::from_fn(|| {
            let length = i32::from_be_bytes(*rest.split_off(..4)?.first_chunk()?);
            Some(usize::try_from(length).ok().and_then(|length| rest.split_off(..length)))
        }))
    }

    /// An array of the elements at `places`, in that order.
    pub(super) fn pick(&self, places: &[usize]) -> Self {
        let (elements, mut bytes) = (self.elements(), Vec::with_capacity(self.size()));
        bytes.extend(self.bytes.iter().take(PREAMBLE));
        bytes.extend([places.len() as u32, 1].map(u32::to_be_bytes).as_flattened());
        for element in places.iter().map(|place| elements[*place]) {
            bytes.extend(element.map_or(-1, |it| it.len() as i32).to_be_bytes());
            bytes.extend(element.unwrap_or_default());
        }
        Self { type_info: self.type_info.clone(), bytes }
    }
}

impl Type<Postgres> for Array {
    fn type_info() -> PgTypeInfo {
        <Vec<i64> as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Array {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.bytes);
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(self.type_info.clone())
    }
}
