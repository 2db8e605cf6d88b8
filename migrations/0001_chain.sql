-- One row per chain. Every write transaction locks it first, so writers to a chain take turns.
CREATE TABLE networks (
    chain_id                 bigint PRIMARY KEY,
    name                     text NOT NULL UNIQUE,
    start_block              bigint NOT NULL,
    tip_block                bigint,
    tip_hash                 bytea,
    head_block               bigint,
    finalized_block          bigint,
    finality_tag_served      boolean NOT NULL DEFAULT false,
    epoch                    bigint NOT NULL DEFAULT 0,
    -- The newest reorg whose on_reorg callbacks have run.
    settled_epoch            bigint NOT NULL DEFAULT 0,
    indexed_tables           text[] NOT NULL,
    large_transfer_threshold numeric(78,0) NOT NULL,
    window_size              bigint NOT NULL
);

-- Keyed by name, because a network whose endpoints have never answered has no chain id yet.
CREATE TABLE network_conditions (
    name        text PRIMARY KEY,
    activity    text NOT NULL,
    block       bigint,
    endpoint    text,
    reason      text,
    reported_at timestamptz NOT NULL
);

-- Each row stands for one partition, named <table>_p<id>, of every partitioned table below.
-- Look-up indexes belong to the partitions, so that a backfill can build them after loading.
CREATE TABLE partitions (
    id          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    chain_id    bigint NOT NULL,
    first_block bigint NOT NULL,
    end_block   bigint NOT NULL, -- exclusive
    indexed     boolean NOT NULL DEFAULT false,
    created_at  timestamptz NOT NULL DEFAULT now(),
    UNIQUE (chain_id, first_block)
);

CREATE TABLE blocks (
    chain_id          bigint NOT NULL,
    block_number      bigint NOT NULL,
    block_hash        bytea NOT NULL,
    parent_hash       bytea NOT NULL,
    block_time        timestamptz,
    miner             bytea,
    gas_used          bigint,
    gas_limit         numeric(78,0),
    base_fee_per_gas  numeric(78,0),
    transaction_count integer NOT NULL,
    PRIMARY KEY (chain_id, block_number)
) PARTITION BY RANGE (chain_id, block_number);

CREATE TABLE transactions (
    chain_id            bigint NOT NULL,
    block_number        bigint NOT NULL,
    block_time          timestamptz,
    tx_index            integer NOT NULL,
    tx_hash             bytea NOT NULL,
    from_address        bytea,
    to_address          bytea,
    value               numeric(78,0),
    nonce               numeric(78,0),
    tx_type             integer,
    input               bytea,
    gas_limit           numeric(78,0),
    gas_used            bigint,
    effective_gas_price numeric(78,0),
    contract_address    bytea,
    success             boolean,
    PRIMARY KEY (chain_id, block_number, tx_index)
) PARTITION BY RANGE (chain_id, block_number);

CREATE TABLE failed_transactions (
    chain_id     bigint NOT NULL,
    block_number bigint NOT NULL,
    block_time   timestamptz,
    tx_index     integer NOT NULL,
    tx_hash      bytea NOT NULL,
    from_address bytea,
    to_address   bytea,
    value        numeric(78,0),
    gas_used     bigint,
    PRIMARY KEY (chain_id, block_number, tx_index)
) PARTITION BY RANGE (chain_id, block_number);

CREATE TABLE large_transfers (
    chain_id     bigint NOT NULL,
    block_number bigint NOT NULL,
    block_time   timestamptz,
    tx_index     integer NOT NULL,
    tx_hash      bytea NOT NULL,
    from_address bytea,
    to_address   bytea,
    value        numeric(78,0) NOT NULL,
    PRIMARY KEY (chain_id, block_number, tx_index)
) PARTITION BY RANGE (chain_id, block_number);

CREATE TABLE token_transfers (
    chain_id      bigint NOT NULL,
    block_number  bigint NOT NULL,
    block_time    timestamptz,
    tx_index      integer NOT NULL,
    tx_hash       bytea NOT NULL,
    log_index     bigint NOT NULL,
    batch_index   integer NOT NULL,
    standard      text NOT NULL,
    token_address bytea NOT NULL,
    from_address  bytea NOT NULL,
    to_address    bytea NOT NULL,
    token_id      numeric(78,0),
    amount        numeric(78,0) NOT NULL,
    PRIMARY KEY (chain_id, block_number, tx_index, log_index, batch_index)
) PARTITION BY RANGE (chain_id, block_number);

CREATE TABLE logs (
    chain_id     bigint NOT NULL,
    block_number bigint NOT NULL,
    block_time   timestamptz,
    tx_index     integer NOT NULL,
    tx_hash      bytea NOT NULL,
    log_index    bigint NOT NULL,
    address      bytea NOT NULL,
    topic0       bytea,
    topic1       bytea,
    topic2       bytea,
    topic3       bytea,
    data         bytea NOT NULL,
    PRIMARY KEY (chain_id, block_number, tx_index, log_index)
) PARTITION BY RANGE (chain_id, block_number);

CREATE TABLE accounts (
    chain_id       bigint NOT NULL,
    address        bytea NOT NULL,
    sent_count     bigint NOT NULL,
    received_count bigint NOT NULL,
    first_block    bigint NOT NULL,
    PRIMARY KEY (address, chain_id)
);

CREATE TABLE reorgs (
    chain_id               bigint NOT NULL,
    epoch                  bigint NOT NULL,
    fork_block             bigint NOT NULL, -- the last block kept
    depth                  bigint NOT NULL,
    source                 text NOT NULL,
    detected_at            timestamptz NOT NULL DEFAULT now(),
    orphaned_block_numbers bigint[] NOT NULL,
    orphaned_block_hashes  bytea[] NOT NULL,
    invalidated_tx_hashes  bytea[] NOT NULL,
    deleted_rows           bigint NOT NULL,
    PRIMARY KEY (chain_id, epoch)
);

-- Finds the reorg that removed a transaction.
CREATE INDEX ON reorgs USING gin (invalidated_tx_hashes) WITH (fastupdate = off);

CREATE VIEW latest_blocks AS
SELECT n.chain_id, b.block_number, b.block_hash, b.parent_hash
FROM networks n
CROSS JOIN LATERAL (
    SELECT block_number, block_hash, parent_hash
    FROM blocks
    WHERE chain_id = n.chain_id AND block_number > n.tip_block - n.window_size
    -- Keeps the subquery whole, so that it reads the window by index.
    OFFSET 0
) b;
