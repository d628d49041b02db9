"""Serve a run's page on loopback, to whoever has the token. No request can name a file."""

import json
import secrets
import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ..errors import InputError, first_line
from ..loaders.decode import large_images_allowed
from ..runs.run import Run
from .desk import Desk

HOST = "127.0.0.1"
HOST_NAMES = (HOST, "localhost")
"""Any other is a page elsewhere whose name was pointed at this machine. A tunnel may change the port."""
MAX_BODY = 2**20  # bytes


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, run: Run, port: int) -> None:
        self.desk = Desk(run)
        self.token = secrets.token_urlsafe(24)
        try:
            super().__init__((HOST, port), Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.server_port}/?token={self.token}"


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self._answer()

    def do_POST(self) -> None:
        self._answer()

    def _answer(self) -> None:
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        is_local = self.headers.get("Host", "").partition(":")[0] in HOST_NAMES
        if not (is_local and secrets.compare_digest(query.get("token", "").encode(), self.server.token.encode())):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", "Open the address that `fastplm review` printed.")
            return
        try:
            self._send(HTTPStatus.OK, *self._route(address.path, query))
        except FileNotFoundError:
            self._send(HTTPStatus.NOT_FOUND, "text/plain", "There is nothing here.")
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            self._send(HTTPStatus.BAD_REQUEST, "text/plain", first_line(error))
        except OSError as error:
            self._send(HTTPStatus.INTERNAL_SERVER_ERROR, "text/plain", f"Cannot save: {error.strerror}.")

    def _route(self, path: str, query: dict[str, str]) -> tuple[str, str | bytes]:
        desk = self.server.desk
        match self.command, path.split("/")[1:]:
            case "GET", [""]:
                return "text/html", desk.page()
            case "GET", ["items"]:
                return "application/json", json.dumps(desk.items(query))
            case "GET", ["images", number]:
                return "image/jpeg", desk.picture(int(number), int(query.get("size", 512)))
            case "POST", ["decisions"]:
                length = int(self.headers.get("Content-Length", 0))
                if not 0 < length <= MAX_BODY:
                    raise InputError(f"A request may have up to {MAX_BODY:,} bytes.")
                return "application/json", json.dumps(desk.decide(json.loads(self.rfile.read(length))))
        raise FileNotFoundError

    def _send(self, status: HTTPStatus, kind: str, content: str | bytes) -> None:
        body = content if isinstance(content, bytes) else content.encode(errors="replace")
        with suppress(ConnectionError):  # the page has moved on
            self.send_response(status)
            self.send_header("Content-Type", kind if isinstance(content, bytes) else f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "private, max-age=3600" if kind == "image/jpeg" else "no-store")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("X-Frame-Options", "DENY")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The log would show the token."""


def serve(run: Run, port: int, open_browser: bool) -> None:
    with Server(run, port) as server, large_images_allowed():
        print(f"Review at {server.url}\nDecisions go to {server.desk.decisions.path}. Ctrl-C stops.", flush=True)
        if open_browser:
            webbrowser.open(server.url)
        server.serve_forever()
