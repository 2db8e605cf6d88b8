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
db: sqlite3.Connection = sqlite3.connect(sys.argv[1])
db.executescript("""
    CREATE TABLE IF NOT EXISTS seen (id PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS reorgs (chain, epoch, fork);
    CREATE TABLE IF NOT EXISTS deposits (
        key PRIMARY KEY, chain, block, epoch, customer, token, amount TEXT, final DEFAULT 0);
""")


def apply(message: dict[str, Any]) -> None:
    if not db.execute("INSERT OR IGNORE INTO seen VALUES (:id)", message).rowcount:
        return
    if message["type"] == "reorg":
        db.execute("INSERT INTO reorgs VALUES (:chain_id, :epoch, :fork_block)", message)
        db.execute("DELETE FROM deposits WHERE chain = :chain_id AND block > :fork_block AND epoch < :epoch", message)
    elif message["type"] == "finalized":
        db.execute("UPDATE deposits SET final = 1 WHERE chain = :chain_id AND block <= :block_number", message)
    elif message["type"] == "events":
        # A request that timed out can land after the reorg that retracts it.
        retracted = "SELECT 1 FROM reorgs WHERE chain = :chain_id AND fork < :block_number AND epoch > :epoch"
        if db.execute(retracted, message).fetchone():
            return
        db.executemany(
            """INSERT OR IGNORE INTO deposits (key, chain, block, epoch, customer, token, amount)
               VALUES (:key, :chain_id, :block_number, :epoch, :to_address, :token_address, :amount)""",
            [message | event for event in message["events"] if event["kind"] == "token_transfer"],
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
