//! `accounts` and `tokens`, which have one row for each address.

use std::sync::{Arc, LazyLock};

use super::{ACCOUNTS, ColumnType::*, Origin, Table};

/// Each address that has sent or received a transaction.
pub static ACCOUNTS_TABLE: LazyLock<Arc<Table>> = LazyLock::new(|| {
    let counts = ["sent_count", "received_count", "first_block"].map(|it| BigInteger.named(it));
    let columns = [Address.named("address").key()].into_iter().chain(counts).collect();
    Arc::new(Table { name: ACCOUNTS.into(), columns, origin: Origin::Summary { entry: ACCOUNTS } })
});

/// Each token that has a stored transfer, once it has been read.
pub static TOKENS: LazyLock<Arc<Table>> = LazyLock::new(|| {
    let columns = vec![
        Address.named("token_address").key(),
        Text.named("name").nullable(),
        Text.named("symbol").nullable(),
        Integer.named("decimals").nullable(),
        BigInteger.named("first_block"),
    ];
    let origin = Origin::Summary { entry: "token_transfers" };
    Arc::new(Table { name: "tokens".into(), columns, origin })
});
