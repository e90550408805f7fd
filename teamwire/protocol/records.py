"""The keys of records."""

from __future__ import annotations

from teamwire.core.store import Record


def key_of(kind: str, sender: str, receiver: str, handoff_id: str) -> str:
    return f"{kind}.{sender}.{receiver}.{handoff_id}"


def result_key(request: Record) -> str:
    return key_of("result", request["to"], request["from"], request["id"])
