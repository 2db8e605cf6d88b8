//! PostgreSQL's binary `COPY` format.

use prism_domain::{
    BlockNumber, ChainId, U256,
    internal::{Cell, Column, ColumnType},
};
use sqlx::{PgConnection, postgres::PgCopyIn};

use crate::sql::{Result, int};

/// The signature, then no flags and no header extension.
const PREAMBLE: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// Small enough that the server loads one chunk while the next is being encoded.
const CHUNK: usize = 128 << 10;

/// 2000-01-01, from which PostgreSQL counts, in seconds since 1970.
const POSTGRES_EPOCH: i64 = 946_684_800;

fn encode(out: &mut Vec<u8>, cell: &Cell) {
    match cell {
        Cell::Null => out.extend((-1i32).to_be_bytes()),
        Cell::Boolean(flag) => field(out, &[u8::from(*flag)]),
        Cell::Integer(number) => field(out, &number.to_be_bytes()),
        Cell::Numeric { negative, magnitude } => numeric(out, *negative, magnitude),
        Cell::Decimal(digits) => decimal(out, digits),
        Cell::Address(address) => field(out, address.as_slice()),
        Cell::Hash(hash) => field(out, hash.as_slice()),
        Cell::Bytes(bytes) => field(out, bytes),
        Cell::Text(text) => field(out, text.as_bytes()),
        // The first byte is the version of jsonb's binary form.
        Cell::Json(json) => field(out, format!("\u{1}{json}").as_bytes()),
    }
}

#[inline]
fn field(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

fn numeric(out: &mut Vec<u8>, negative: bool, magnitude: &U256) {
    // 2^256 has 78 decimal digits, which is 20 in base 10,000.
    let mut digits = [0u16; 20];
    let mut count = 0;
    for mut group in magnitude.to_base_le(10u64.pow(16)) {
        for digit in &mut digits[count..count + 4] {
            (*digit, group) = ((group % 10_000) as u16, group / 10_000);
        }
        count += 4;
    }
    let count = digits.iter().rposition(|digit| *digit != 0).map_or(0, |last| last + 1);
    let (weight, scale) = (count.saturating_sub(1) as u16, 0);
    let sign = if negative { 0x4000 } else { 0 };
    out.extend((8 + 2 * count as u32).to_be_bytes());
    for word in [count as u16, weight, sign, scale].iter().chain(digits[..count].iter().rev()) {
        out.extend(word.to_be_bytes());
    }
}

/// `text` is digits, perhaps with a sign and a point. The server drops the zeros at both ends.
fn decimal(out: &mut Vec<u8>, text: &str) {
    let (sign, text) = text.strip_prefix('-').map_or((0, text), |rest| (0x4000, rest));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let [before, after] = [whole, fraction].map(|part| part.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let value =
        |group: &[u8]| group.iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
    let head = [padded.len() / 4, before / 4 - 1, sign, fraction.len()];
    let words = head.into_iter().chain(padded.as_bytes().chunks(4).map(value));
    field(out, &Vec::from_iter(words.flat_map(|word| (word as u16).to_be_bytes())));
}

/// A block's `chain_id`, `block_number` and `block_time`, which each of its rows begins with.
pub(crate) fn shared(chain_id: ChainId, number: BlockNumber, time: Option<u64>) -> [Cell; 3] {
    let microseconds = |seconds| (int(seconds) - POSTGRES_EPOCH).saturating_mul(1_000_000) as u64;
    [chain_id.0.into(), number.into(), time.map(microseconds).into()]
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

    /// Adds a row whose integers are all `bigint`.
    pub(crate) fn plain_row(&mut self, cells: &[Cell]) {
        self.row(cells, &[], &[]);
    }

    /// Adds a row made of the cells that its block's rows share, then one for each of `columns`.
    pub(crate) fn row(&mut self, shared: &[Cell], columns: &[Column], own: &[Cell]) {
        let out = &mut self.buffer;
        out.extend(((shared.len() + own.len()) as u16).to_be_bytes());
        shared.iter().for_each(|cell| encode(out, cell));
        for (column, cell) in columns.iter().zip(own) {
            match (column.kind, cell) {
                (ColumnType::Integer, Cell::Integer(it)) => field(out, &(*it as u32).to_be_bytes()),
                _ => encode(out, cell),
            }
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
