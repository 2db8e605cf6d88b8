"""A webhook that prints a line for each transfer and each reorg: hook.py PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


def describe(message: dict[str, Any]) -> list[str]:
    if message["type"] == "reorg":
        return [f"reorg: forget all that came after block {message['fork_block']}"]
    transfers = [event["args"] for event in message.get("events", [])]
    return [f"block {message['block_number']}: {it['value']} to {it['to']}" for it in transfers]


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        for line in describe(json.loads(self.rfile.read(int(self.headers["content-length"])))):
            print(line, flush=True)
        self.send_response_only(204)
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1])), Webhook).serve_forever()
