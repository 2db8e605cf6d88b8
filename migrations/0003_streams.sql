-- One row. Message ids cover it, so that a rebuilt database doesn't repeat an old one's.
CREATE TABLE store_identity (
    id uuid PRIMARY KEY
);
INSERT INTO store_identity VALUES (gen_random_uuid());

CREATE TABLE stream_cursors (
    stream      text NOT NULL,
    chain_id    bigint NOT NULL,
    delivery    text NOT NULL,
    epoch       bigint NOT NULL,
    next_block  bigint NOT NULL,
    first_block bigint NOT NULL, -- no reorg moves the cursor below this
    next_final  bigint NOT NULL, -- the first block not announced as final
    replays     bigint NOT NULL DEFAULT 0,
    failures    bigint NOT NULL DEFAULT 0,
    error       text,
    PRIMARY KEY (stream, chain_id)
);

-- A block's epoch is that of the newest reorg that forked below it.
CREATE INDEX ON reorgs (chain_id, fork_block);

-- Users write this one.
CREATE TABLE watched_addresses (
    watchlist text NOT NULL,
    address   bytea NOT NULL,
    PRIMARY KEY (watchlist, address),
    -- '0xab…' without the backslash is 42 bytes of text, and would silently match nothing.
    CONSTRAINT address_is_20_bytes_written_as_backslash_x_hex CHECK (length(address) = 20)
);
