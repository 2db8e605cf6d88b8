-- One row per contract. Its event tables are made from its ABI, in a schema of their own.
CREATE TABLE contracts (
    name           text PRIMARY KEY,
    chain_id       bigint NOT NULL,
    definition     text NOT NULL,
    event_tables   text[] NOT NULL,
    start_block    bigint NOT NULL,
    next_block     bigint NOT NULL, -- the first block that its tables don't cover
    undecoded_logs bigint NOT NULL DEFAULT 0
);

-- Blocks that contracts rely on and `blocks` lacks: those before the network's start, and the
-- final ones of a network that stores only events.
CREATE TABLE event_blocks (
    chain_id     bigint NOT NULL,
    block_number bigint NOT NULL,
    block_hash   bytea NOT NULL,
    block_time   timestamptz,
    PRIMARY KEY (chain_id, block_number)
);

CREATE TABLE factory_children (
    chain_id     bigint NOT NULL,
    contract     text NOT NULL,
    address      bytea NOT NULL,
    block_number bigint NOT NULL,
    PRIMARY KEY (contract, block_number, address)
);

-- Logs that don't fit their ABI and, with `decoded`, those whose text had to be cleaned.
CREATE TABLE raw_logs (
    chain_id         bigint NOT NULL,
    block_number     bigint NOT NULL,
    block_time       timestamptz,
    tx_index         integer NOT NULL,
    tx_hash          bytea NOT NULL,
    log_index        bigint NOT NULL,
    contract_address bytea NOT NULL,
    contract         text NOT NULL,
    topic0           bytea,
    topic1           bytea,
    topic2           bytea,
    topic3           bytea,
    data             bytea NOT NULL,
    decoded          boolean NOT NULL,
    reason           text NOT NULL,
    PRIMARY KEY (chain_id, block_number, tx_index, log_index, contract)
);
