"""A base URL on loopback at which any program's model calls wait their turn in the queue.

    with Proxy("https://api.openai.com/v1", Account(queue, clear_command, tell)) as proxy:
        ...  # give proxy.url to the program

Nothing of a request or an answer is logged or kept, except that a hold names its model and bears
the start of a hash of its key.
"""

from __future__ import annotations

import json
import logging
import math
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler
from itertools import chain
from socketserver import ThreadingTCPServer
from typing import Any, Self

from teamwire.core.errors import ConfigError
from teamwire.pacing.callers import BadRequest, has_hung_up, key_of, read_body
from teamwire.pacing.calls import Account, Call, OnHold, model_of
from teamwire.pacing.hints import LONGEST_BODY, Hint, hint_in_events, read_hint
from teamwire.pacing.upstream import Link, Upstream

log = logging.getLogger(__name__)
LOOPBACK = "127.0.0.1"
SECONDS_BETWEEN_LOOKS = 0.1  # for callers that have hung up
NOTICEABLE_DELAY = 0.005  # a shorter one is not worth a second visit to the queue
TOKEN_COUNT = re.compile("(/count_tokens|/input_tokens|:countTokens)$")  # asks nothing of a model
HEADERS_OF_ONE_HOP = {
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
}
HEADERS_SET_ANEW = {"accept-encoding", "content-length", "expect", "host"}


class Proxy(ThreadingTCPServer):
    """Listens once it is made, and serves in a thread during a `with` block. Port 0 is any port.

    Raises ConfigError for a bad URL, or a port that cannot be had.
    """

    allow_reuse_address = sys.platform != "win32"  # where it would let two programs share a port
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, to: str, account: Account | None, port: int = 0) -> None:
        self.upstream = Upstream(to)
        self.account = account
        self.model_calls = 0  # so far
        self.relays: set[Relay] = set()
        if self.upstream.host in (LOOPBACK, "localhost") and self.upstream.port == port:
            raise ConfigError("The proxy would forward to itself. Give the provider's address.")
        try:
            super().__init__((LOOPBACK, port), Relay)
        except (OSError, OverflowError) as error:
            reason = getattr(error, "strerror", "ports go from 1 to 65535")
            raise ConfigError(
                f"The proxy cannot listen on port {port}: {reason}. Choose another port."
            ) from None
        self.url = f"http://{LOOPBACK}:{self.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, name="proxy", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        """Calls in flight end as if their callers had hung up."""
        self.shutdown()
        self.server_close()
        for relay in list(self.relays):
            relay.link.cut()
            with suppress(OSError):
                relay.connection.shutdown(socket.SHUT_RDWR)

    def serve_forever(self, poll_interval: float = SECONDS_BETWEEN_LOOKS) -> None:
        super().serve_forever(poll_interval)

    def service_actions(self) -> None:
        """A relay that waits for the provider cannot watch its own caller."""
        for relay in list(self.relays):
            relay.cut_if_abandoned()

    def handle_error(self, *_: object) -> None:
        """An error's text may quote a header."""
        error = sys.exception()
        if not isinstance(error, OSError):
            log.warning("The proxy dropped a call (%s).", type(error).__name__)


class Relay(BaseHTTPRequestHandler):
    """One caller's connection."""

    server: Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.link = Link(self.server.upstream)
        self._reading = threading.Lock()  # free only while the caller waits for an answer
        self._reading.acquire()
        self.server.relays.add(self)
        try:
            super().handle()
        finally:
            self.server.relays.discard(self)
            self.link.close()

    def log_message(self, *_: Any) -> None:
        """A request line may hold a key."""

    def cut_if_abandoned(self) -> bool:
        """Whether the caller has hung up, which ends the call to the provider."""
        if self._reading.acquire(blocking=False):
            try:
                if has_hung_up(self.connection):
                    self.link.cut()
            finally:
                self._reading.release()
        return self.link.is_cut

    def relay(self) -> None:
        host = self.server.upstream.host
        try:
            body = read_body(self.headers, self.rfile)
            path = self._upstream_path()
            self._reading.release()
            try:
                self._forward(path, body)
            finally:
                self._reading.acquire()
        except BadRequest as error:
            self._refuse(error.status, str(error))
        except OnHold as hold:
            patience = {"Retry-After": str(math.ceil(hold.seconds)), "X-Should-Retry": "false"}
            self._refuse(HTTPStatus.TOO_MANY_REQUESTS, str(hold), patience)
        except (OSError, HTTPException) as error:
            self.close_connection = True
            if not self.link.is_cut:
                reason = getattr(error, "strerror", None) or type(error).__name__
                problem = f"No answer from {host}: {reason}. Check its address and the network."
                log.warning("%s", problem)
                self._refuse(HTTPStatus.BAD_GATEWAY, problem)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = relay

    def _upstream_path(self) -> str:
        if self.headers.get("Upgrade", "").lower() == "websocket":
            raise BadRequest(
                "Calls in a WebSocket cannot be paced. Use plain HTTP.", HTTPStatus.UPGRADE_REQUIRED
            )
        path = self.server.upstream.path_for(self.path)
        if path is None:
            raise BadRequest(
                "This proxy forwards to one address only. Set it as the program's base URL, "
                "not as HTTP_PROXY, and ask for a plain path."
            )
        return path

    def _forward(self, path: str, body: bytes) -> None:
        route, _, query = path.partition("?")
        is_model_call = self.command == "POST" and not TOKEN_COUNT.search(route)
        account = self.server.account if is_model_call else None
        host = self.server.upstream.host
        key = key_of(self.headers, query)
        call = Call(account, host, self.cut_if_abandoned, model_of(route, body), key)
        call.wait()
        granted = time.monotonic()
        self.link.open()
        if time.monotonic() - granted > NOTICEABLE_DELAY:
            call.start()
        if is_model_call:
            self.server.model_calls += 1
        headers = _passed_on(self.headers, HEADERS_SET_ANEW)
        with self.link.send(self.command, path, headers, body) as answer:
            try:
                self._pass_back(answer, _reported(call, answer))
            except (OSError, HTTPException):
                self.close_connection = True  # so that the caller too sees it break off

    def _pass_back(self, answer: HTTPResponse, pieces: Iterator[bytes]) -> None:
        has_length = answer.length is not None
        in_chunks = not has_length and self.request_version == "HTTP/1.1"
        # An error's head waits until the hold is set, or the caller's retry could slip past it.
        first = next(pieces, b"") if answer.status >= HTTPStatus.BAD_REQUEST else b""
        self.send_response_only(answer.status, answer.reason)
        for name, value in _passed_on(answer.msg, set() if has_length else {"content-length"}):
            self.send_header(name, value)
        if in_chunks:
            self.send_header("Transfer-Encoding", "chunked")
        elif not has_length:
            self.send_header("Connection", "close")
        self.end_headers()
        for piece in filter(None, chain([first], pieces)):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if in_chunks else piece)
        if answer.length or self.link.is_cut:
            raise ConnectionAbortedError
        if in_chunks:
            self.wfile.write(b"0\r\n\r\n")

    def _refuse(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        """In the shape that the main providers' clients all show to their user."""
        error = {"type": "teamwire_proxy", "code": status, "message": f"Teamwire: {message}"}
        body = json.dumps({"type": "error", "error": error}).encode()
        self.send_response_only(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


def _passed_on(headers: Message, left_out: set[str]) -> list[tuple[str, str]]:
    named = {name.strip() for name in headers.get("Connection", "").lower().split(",")}
    dropped = HEADERS_OF_ONE_HOP | named | left_out
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


def _reported(call: Call, answer: HTTPResponse) -> Iterator[bytes]:
    """The answer's body as it comes. The queue hears of a refusal before the caller does."""
    pieces = iter(lambda: answer.read1(LONGEST_BODY), b"")
    hint: Hint | None = None
    if answer.status >= HTTPStatus.BAD_REQUEST:
        start = answer.read(LONGEST_BODY)
        text = start.decode(errors="replace")
        if hint := read_hint(answer.status, dict(answer.getheaders()), text, time.time()):
            call.refused(hint)
        yield start
        yield from pieces
        return
    unfinished_line = b""
    for piece in pieces:
        lines, _, unfinished_line = (unfinished_line[-LONGEST_BODY:] + piece).rpartition(b"\n")
        if not hint and (hint := hint_in_events(lines, time.time())):
            call.refused(hint)
        yield piece
    if not hint and answer.status < HTTPStatus.MULTIPLE_CHOICES:
        call.succeeded()
