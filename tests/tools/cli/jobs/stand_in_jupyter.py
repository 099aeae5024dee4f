"""Answers /api/status as Jupyter does. With OPEN set, as one whose configuration turns the token off."""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

options = dict(word.split("=") for word in sys.argv[1:] if "=" in word)
token = os.environ["JUPYTER_TOKEN"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        has_token = self.headers["Authorization"] == f"token {token}" or self.path.endswith(f"token={token}")
        self.send_response(200 if has_token or "OPEN" in os.environ else 403)
        self.end_headers()

    def log_message(self, *_):
        pass


HTTPServer((options["--ip"], int(options["--port"])), Handler).serve_forever()
