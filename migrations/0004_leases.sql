-- One row per running prism, which checks in twice a second.
CREATE TABLE instances (
    id            bigint PRIMARY KEY,
    label         text NOT NULL,
    duties        text[] NOT NULL, -- all that its config lets it do
    backend_pid   integer NOT NULL, -- the server process that it last checked in through
    checked_in_at timestamptz NOT NULL
);

-- An owner's write transactions hold a share lock on its row, so none outlives the lease.
CREATE TABLE leases (
    duty     text PRIMARY KEY, -- <network>, or <network>/<stream>
    token    bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    instance bigint NOT NULL REFERENCES instances ON DELETE CASCADE
);
