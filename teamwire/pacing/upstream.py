"""The one address that a proxy forwards to, and a connection to it that another thread can cut."""

from __future__ import annotations

import re
import selectors
import socket
import ssl
from collections.abc import Iterable
from contextlib import suppress
from http.client import HTTP_PORT, HTTPS_PORT, HTTPConnection, HTTPResponse, HTTPSConnection
from urllib.parse import unquote, urlsplit

from teamwire.core.errors import ConfigError

CONNECT_SECONDS = 30
PLAIN_URL = r"(?i:https?)://([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[\da-fA-F:.]+\])(:\d+)?(/[!-~]*)?"


class Upstream:
    """Raises ConfigError for a URL that will not do, without quoting it: it may hold a key."""

    def __init__(self, url: str) -> None:
        problem = ConfigError(
            "The provider's address is not a base URL. Give one such as "
            "https://api.openai.com/v1, with no login, key or query in it."
        )
        if not re.fullmatch(PLAIN_URL, url, re.ASCII) or re.search("[?#]", url):
            raise problem
        try:
            parts = urlsplit(url)
            self.port = parts.port or (HTTPS_PORT if parts.scheme == "https" else HTTP_PORT)
        except ValueError:
            raise problem from None
        self.host = parts.hostname or ""
        self.prefix = parts.path.rstrip("/")
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None

    def path_for(self, target: str) -> str | None:
        """None if a request's target names another address, or climbs out of this one."""
        segments = re.split(r"[/\\;]", unquote(target.partition("?")[0]))
        if not re.fullmatch("/[!-~]*", target) or ".." in segments:
            return None
        return self.prefix + target

    def connection(self) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(self.host, self.port, timeout=CONNECT_SECONDS, context=self._tls)
        return HTTPConnection(self.host, self.port, timeout=CONNECT_SECONDS)


class Link:
    """A connection that is kept between calls, since a handshake costs more than all the rest."""

    def __init__(self, upstream: Upstream) -> None:
        self._connection = upstream.connection()
        self._socket: socket.socket | None = None
        self.is_cut = False

    def open(self) -> None:
        if self._connection.sock and has_input(self._connection.sock):
            self._connection.close()  # between calls, input means that the other end has closed
        if not self._connection.sock:
            self._connection.connect()
            self._socket = self._connection.sock
            self._connection.sock.settimeout(None)  # how long to wait is for the caller to say

    def send(
        self, method: str, path: str, headers: Iterable[tuple[str, str]], body: bytes
    ) -> HTTPResponse:
        """Asks for an answer that is not compressed, so that a refusal can be read."""
        if self.is_cut:
            raise ConnectionAbortedError
        self._connection.putrequest(method, path)
        for name, value in headers:
            self._connection.putheader(name, value)
        if body or method == "POST":
            self._connection.putheader("Content-Length", str(len(body)))
        self._connection.endheaders(body)
        return self._connection.getresponse()

    def cut(self) -> None:
        """Ends the call, and wakes the thread that waits for its answer."""
        self.is_cut = True
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath any TLS

    def close(self) -> None:
        self._connection.close()


def has_input(connection: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        return bool(selector.select(0))
