"""A proxy's side towards the program that calls it: a request's body and key, and a hang-up."""

from __future__ import annotations

import re
import socket
from email.message import Message
from http import HTTPStatus
from io import BufferedIOBase
from urllib.parse import parse_qsl

from teamwire.pacing.upstream import has_input

LARGEST_BODY = 100_000_000
LONGEST_LINE = 1000
NAME_OF_A_KEY = re.compile(r"authorization|(.*api.?|\$)?key|.*(auth|access).?token", re.IGNORECASE)


class BadRequest(Exception):
    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


def read_body(headers: Message, source: BufferedIOBase) -> bytes:
    encodings = [value.lower() for value in headers.get_all("Transfer-Encoding", [])]
    if encodings == ["chunked"]:
        return _read_chunks(source)
    length = ",".join(headers.get_all("Content-Length", ["0"])).strip()
    if encodings or not re.fullmatch("[0-9]{1,20}", length):
        raise BadRequest("The request's length is unclear. Send one Content-Length, or chunks.")
    return _read(source, int(length), LARGEST_BODY)


def _read_chunks(source: BufferedIOBase) -> bytes:
    body = bytearray()
    while size := _chunk_size(source):
        body += _read(source, size, LARGEST_BODY - len(body))
        source.readline(LONGEST_LINE)
    while source.readline(LONGEST_LINE).strip():
        pass  # trailers
    return bytes(body)


def _chunk_size(source: BufferedIOBase) -> int:
    size = re.fullmatch(rb"([0-9a-fA-F]{1,16})(;.*)?\r?\n", source.readline(LONGEST_LINE))
    if not size:
        raise BadRequest("The request's chunks are garbled. Send it again.")
    return int(size[1], 16)


def _read(source: BufferedIOBase, length: int, room: int) -> bytes:
    if length > room:
        raise BadRequest(
            f"The request is over {LARGEST_BODY // 1_000_000} MB. Send less.",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )
    data = source.read(length)
    if len(data) < length:
        raise BadRequest("The request broke off. Send it again.")
    return data


def key_of(headers: Message, query: str) -> str:
    """Whatever tells the provider who pays, be it in a header or in the address."""
    fields = [*headers.items(), *parse_qsl(query)]
    keys = {str(value) for name, value in fields if NAME_OF_A_KEY.fullmatch(name)}
    return " ".join(sorted({key.removeprefix("Bearer ") for key in keys}))


def has_hung_up(caller: socket.socket) -> bool:
    """No other thread may be reading from it."""
    try:
        return has_input(caller) and not caller.recv(1, socket.MSG_PEEK)
    except OSError:
        return True
