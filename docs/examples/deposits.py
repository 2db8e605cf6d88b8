"""Credits deposits from prism's webhook into SQLite: deposits.py DATABASE PORT"""

import base64
import hmac
import json
import os
import sqlite3
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

KEY: bytes = base64.b64decode(os.environ["WEBHOOK_SECRET"].removeprefix("whsec_"))
EARLIEST_STORE: str = "0" * 16

# Messages only add rows, and `deposits` is worked out from them, so neither their order nor a
# repeat can matter.
SCHEMA: str = """
    CREATE TABLE IF NOT EXISTS transfers (
        key, store, epoch, chain, block, customer, token, amount TEXT, PRIMARY KEY (key, store, epoch));
    CREATE TABLE IF NOT EXISTS retractions (
        chain, fork, store, epoch, even_if_final, PRIMARY KEY (chain, fork, store, epoch));
    CREATE TABLE IF NOT EXISTS finalized (chain, store, epoch, block, PRIMARY KEY (chain, store, epoch, block));

    CREATE VIEW IF NOT EXISTS deposits AS
    WITH marked AS (
        SELECT *, EXISTS (
            SELECT 1 FROM finalized f
            WHERE (f.chain, f.store, f.epoch) = (t.chain, t.store, t.epoch) AND f.block >= t.block) AS final
        FROM transfers t
    ), held AS (
        SELECT *, row_number() OVER (PARTITION BY key ORDER BY final DESC, store DESC, epoch DESC) AS choice
        FROM marked t
        WHERE NOT EXISTS (
            SELECT 1 FROM retractions r
            WHERE r.chain = t.chain AND r.fork < t.block AND (r.store, r.epoch) > (t.store, t.epoch)
              AND (r.even_if_final OR NOT t.final))
    )
    SELECT key, chain, block, store, epoch, customer, token, amount, final FROM held WHERE choice = 1;
"""

# For a ledger that knows no stores, in which `deposits` is a table.
UPGRADE: str = f"""
    BEGIN;
    ALTER TABLE deposits RENAME TO old;
    {SCHEMA}
    INSERT INTO transfers SELECT key, '{EARLIEST_STORE}', epoch, chain, block, customer, token, amount FROM old;
    INSERT OR IGNORE INTO retractions SELECT chain, fork, '{EARLIEST_STORE}', epoch, 0 FROM reorgs;
    INSERT OR IGNORE INTO finalized SELECT chain, '{EARLIEST_STORE}', epoch, block FROM old WHERE final;
    DROP TABLE old; DROP TABLE reorgs; DROP TABLE seen;
    COMMIT;
"""

db: sqlite3.Connection = sqlite3.connect(sys.argv[1])
is_old: bool = bool(db.execute("SELECT 1 FROM sqlite_master WHERE (type, name) = ('table', 'deposits')").fetchall())
db.executescript(UPGRADE if is_old else SCHEMA)


def as_transfer(event: dict[str, Any]) -> dict[str, Any] | None:
    if event["kind"] == "native_transfer":
        return event | {"token_address": "native", "amount": event["value"]}
    return event if event["kind"] == "token_transfer" else None


def apply(message: dict[str, Any]) -> None:
    message.setdefault("store", EARLIEST_STORE)
    if "store_from" in message:
        # Epoch 0 of this store is above every epoch of an earlier one.
        db.execute("INSERT OR IGNORE INTO retractions VALUES (:chain_id, :store_from - 1, :store, 0, 0)", message)
    if message["type"] == "events":
        db.executemany(
            """INSERT OR IGNORE INTO transfers
               VALUES (:key, :store, :epoch, :chain_id, :block_number, :to_address, :token_address, :amount)""",
            [message | transfer for event in message["events"] if (transfer := as_transfer(event))],
        )
    elif message["type"] == "reorg":
        db.execute(
            "INSERT OR IGNORE INTO retractions VALUES (:chain_id, :fork_block, :store, :epoch, :source = 'manual')",
            message,
        )
    elif message["type"] == "finalized" and "epoch" in message:
        db.execute("INSERT OR IGNORE INTO finalized VALUES (:chain_id, :store, :epoch, :block_number)", message)
    elif message["type"] == "finalized":
        # A prism that names no epoch here relies on the order of delivery.
        db.execute(
            """INSERT OR IGNORE INTO finalized SELECT chain, store, epoch, block FROM deposits
               WHERE chain = :chain_id AND block <= :block_number""",
            message,
        )


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        sent_at = self.headers.get("webhook-timestamp", "0")
        signed = f"{self.headers['webhook-id']}.{sent_at}.".encode() + body
        signature = "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        genuine = hmac.compare_digest(signature, self.headers.get("webhook-signature", ""))
        if genuine and abs(time.time() - int(sent_at)) < 300:
            with db:  # Commit first, and only then acknowledge.
                apply(json.loads(body))
            self.send_response(204)
        else:
            self.send_response(401)
        self.end_headers()


server: HTTPServer = HTTPServer(("127.0.0.1", int(sys.argv[2])), Webhook)
print(server.server_port, flush=True)
server.serve_forever()
