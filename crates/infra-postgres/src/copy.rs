//! PostgreSQL's binary `COPY` format.

use prism_domain::{Address, B256, Bytes, U256};
use sqlx::{PgConnection, postgres::PgCopyIn};

use crate::sql::{Result, int};

/// The signature, then no flags and no header extension.
const PREAMBLE: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// Small enough that the server loads one chunk while the next is being encoded.
const CHUNK: usize = 128 << 10;

/// 2000-01-01, from which PostgreSQL counts, in seconds since 1970.
const POSTGRES_EPOCH: i64 = 946_684_800;

/// A value with a binary form.
pub(crate) trait Field: Sync {
    /// Appends its length and its bytes.
    fn encode(&self, out: &mut Vec<u8>);
}

/// Seconds since 1970, as `timestamptz`.
pub(crate) struct Time(pub u64);

/// An integer as `numeric`.
pub(crate) struct Numeric {
    pub negative: bool,
    pub magnitude: U256,
}

impl Field for [u8] {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend((self.len() as u32).to_be_bytes());
        out.extend(self);
    }
}

macro_rules! field_as {
    ($($type:ty: |$value:ident| $other:expr;)*) => {$(
        impl Field for $type {
            fn encode(&self, out: &mut Vec<u8>) {
                let $value = self;
                $other.encode(out);
            }
        }
    )*};
}

field_as! {
    bool: |value| [u8::from(*value)];
    u32: |value| value.to_be_bytes();
    u64: |value| value.to_be_bytes();
    &str: |value| value.as_bytes();
    Address: |value| value.as_slice();
    B256: |value| value.as_slice();
    Bytes: |value| value[..];
    U256: |value| Numeric { negative: false, magnitude: *value };
    Time: |value| (int(value.0) - POSTGRES_EPOCH).saturating_mul(1_000_000).to_be_bytes();
}

impl<T: Field> Field for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.encode(out),
            None => out.extend((-1i32).to_be_bytes()),
        }
    }
}

impl Field for Numeric {
    fn encode(&self, out: &mut Vec<u8>) {
        // 2^256 has 78 decimal digits, which is 20 in base 10,000.
        let mut digits = [0u16; 20];
        let mut count = 0;
        for mut group in self.magnitude.to_base_le(10u64.pow(16)) {
            for digit in &mut digits[count..count + 4] {
                (*digit, group) = ((group % 10_000) as u16, group / 10_000);
            }
            count += 4;
        }
        let count = digits.iter().rposition(|digit| *digit != 0).map_or(0, |last| last + 1);
        let (weight, scale) = (count.saturating_sub(1) as u16, 0);
        let sign = if self.negative { 0x4000 } else { 0 };
        out.extend((8 + 2 * count as u32).to_be_bytes());
        for word in [count as u16, weight, sign, scale].iter().chain(digits[..count].iter().rev()) {
            out.extend(word.to_be_bytes());
        }
    }
}

/// Rows on their way into a table, in the order of its columns.
pub(crate) struct Copy<'c> {
    stream: PgCopyIn<&'c mut PgConnection>,
    buffer: Vec<u8>,
}

impl<'c> Copy<'c> {
    /// `target` is SQL: a table's name, with or without a list of columns.
    pub(crate) async fn start(connection: &'c mut PgConnection, target: &str) -> Result<Self> {
        let stream = connection.copy_in_raw(&format!("COPY {target} FROM STDIN BINARY")).await?;
        Ok(Self { stream, buffer: PREAMBLE.to_vec() })
    }

    /// Adds a row made of the fields that its block's rows share, then its own.
    pub(crate) fn row(&mut self, shared: &[&dyn Field], own: &[&dyn Field]) {
        self.buffer.extend(((shared.len() + own.len()) as u16).to_be_bytes());
        for field in shared.iter().chain(own) {
            field.encode(&mut self.buffer);
        }
    }

    /// Sends what has gathered, if it is worth a message.
    pub(crate) async fn send(&mut self) -> Result<()> {
        if self.buffer.len() >= CHUNK {
            self.stream.send(self.buffer.as_slice()).await?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub(crate) async fn finish(mut self) -> Result<()> {
        self.buffer.extend((-1i16).to_be_bytes());
        self.stream.send(self.buffer.as_slice()).await?;
        self.stream.finish().await?;
        Ok(())
    }
}
