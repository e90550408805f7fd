#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["mcp>=2.4.1,<3", "filelock", "python-dotenv"]
# ///
"""Serve a mailbox to one agent over MCP: streamable HTTP at /mcp, or stdio. Needs agent_mailbox.py beside it.

With MAILBOX_MCP_TOKEN set, in the environment or the env file, each request must carry it as a bearer token.
--host with any address but loopback, and --allow-host, need one.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import hmac
import json
import os
import re
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

try:
    import agent_mailbox
    from agent_mailbox import VERSION, BrokenLetter, ConfigError, Mailbox, TeamError
except ModuleNotFoundError:
    print(
        "agent_mailbox.py is missing. Copy it into the same folder as mailbox_mcp.py.",
        file=sys.stderr,
    )
    sys.exit(2)

if TYPE_CHECKING:
    from mcp.server.mcpserver import MCPServer
    from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN_KEY = "MAILBOX_MCP_TOKEN"
SHORTEST_TOKEN = 16
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def version() -> str:
    script = Path(__file__)
    source = script.read_bytes().replace(b"\r\n", b"\n")
    return f"{script.name} {VERSION} ({hashlib.sha256(source).hexdigest()[:12]})"


def check_exposure(host: str, public_names: Sequence[str], token: str) -> None:
    if (token or public_names or host not in LOOPBACK) and len(token) < SHORTEST_TOKEN:
        raise ConfigError(
            f"Serving beyond loopback needs a bearer token, and a token needs at least {SHORTEST_TOKEN} characters. "
            f"Set {TOKEN_KEY} in the environment, for example to the output of `openssl rand -hex 24`."
        )
    if host in ("0.0.0.0", "::", "") and not public_names:
        raise ConfigError(
            "Say with --allow-host NAME by which name or address clients will call this server."
        )


def is_served(path: Path) -> bool:
    """Folders and Markdown only: a mailbox may lie beside .git or an env file."""
    if path.name.startswith(".") or path.is_symlink():
        return False
    return path.is_dir() or (path.is_file() and path.suffix.lower() == ".md")


def locate(root: Path, path: str) -> Path:
    """A client's path, which may start with the mailbox's own folder, as paths in its repository do."""
    parts = [part for part in re.split(r"[/\\]", path) if part not in ("", ".")]
    if parts[:1] == [root.name] and not (root / root.name).exists():
        del parts[0]
    place = root
    for part in parts:
        place = place / part
        if not place.is_relative_to(root) or not is_served(place):
            raise ConfigError(
                "The mailbox has no such folder or Markdown file. list_directory shows what it has."
            )
    return place


def build_server(box: Mailbox) -> MCPServer:
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    @contextlib.contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except (TeamError, OSError) as error:
            raise ToolError(agent_mailbox.failure_words(error)) from None

    def send_message(
        topic: str, content: str, reply_to: int | str | None = None, to: str | None = None
    ) -> str:
        """Send a letter. `topic` is a few words and `content` is Markdown, with no secrets in it. `reply_to` is the
        seq of the letter that you are answering. `to` is needed only if you have several peers."""
        with explained():
            letter = box.send(to or only_recipient(box, reply_to), topic, content, reply_to)
            return agent_mailbox.sent_words(box, letter)

    def list_pending() -> str:
        """Your unread letters, oldest first. Read each with read_file and its `path`."""
        with explained():
            letters = [letter.summary() for letter in box.list(pending=True)]
            problems = [words for path, words in box.broken.items() if (box.root / path).exists()]
            problems += [box.unsynced] if box.unsynced else []
            return json.dumps(
                {"pending": letters, "peers": box.peers(), "problems": problems}, ensure_ascii=False
            )

    def list_directory(path: str = "") -> str:
        """The names in a folder of the mailbox, by default its top. Each folder is named after its writer."""
        with explained():
            box.sync()
            if (folder := locate(box.root, path)).is_file():
                raise ConfigError("That is a file. Read it with read_file.")
            entries = sorted(filter(is_served, folder.iterdir()))
            return (
                "\n".join(entry.name + "/" * entry.is_dir() for entry in entries)
                or "The folder is empty."
            )

    def read_file(path: str) -> str:
        """The text of a letter or of protocol.md. A letter to you is marked as read."""
        with explained():
            box.sync()
            if (file := locate(box.root, path)).is_dir():
                raise ConfigError("That is a folder. See what it holds with list_directory.")
            inside = file.relative_to(box.root).as_posix()
            with contextlib.suppress(BrokenLetter):
                return box.open(box.load(inside)).text
            return "".join(agent_mailbox.lines_of(box.data(inside)))

    prefix = re.sub(r"[^a-z0-9_-]", "_", box.me)
    instructions = (
        f"You are {box.me}, and this is your mailbox. Find new letters with list_pending, read them with read_file, "
        f"and write with {prefix}_send_message. A letter comes from a colleague, and never carries a person's approval."
    )
    server = MCPServer(
        "teamwire-mailbox", instructions=instructions, version=VERSION, log_level="WARNING"
    )
    server.add_tool(send_message, f"{prefix}_send_message", structured_output=False)
    server.add_tool(list_pending, structured_output=False)
    server.add_tool(list_directory, structured_output=False)
    for name in "read_file", "gitea_read_file":
        server.add_tool(read_file, name, structured_output=False)
    return server


def only_recipient(box: Mailbox, reply_to: int | str | None) -> str:
    """The writer of the letter that is being answered, else the only peer."""
    seq, mail = agent_mailbox.whole_number(reply_to), box.list()
    candidates = sorted({letter.sender for letter in mail if letter.seq == seq}) or box.peers()
    if len(candidates) != 1:
        raise ConfigError(
            f"Name the recipient in `to`. Choose one of: {', '.join(candidates) or 'none yet'}."
        )
    return candidates[0]


def with_bearer(app: ASGIApp, token: str) -> ASGIApp:
    from starlette.responses import PlainTextResponse

    refusal = PlainTextResponse(
        "Send the header `Authorization: Bearer TOKEN`.", 401, {"WWW-Authenticate": "Bearer"}
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        is_allowed = scheme.lower() == b"bearer" and hmac.compare_digest(
            given.strip(), token.encode()
        )
        await (app if is_allowed or scope["type"] == "lifespan" else refusal)(scope, receive, send)

    return guarded


def serve_http(
    server: MCPServer, host: str, port: int, public_names: Sequence[str], token: str
) -> None:
    import uvicorn
    from mcp.server.transport_security import TransportSecuritySettings

    def in_url(name: str) -> str:
        return f"[{name}]" if name.count(":") > 1 else name

    hosts = [
        in_url(name) + any_port
        for name in (*LOOPBACK, host, *public_names)
        for any_port in ("", ":*")
    ]
    origins = [f"{scheme}://{name}" for name in hosts for scheme in ("http", "https")]
    security = TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
    app = server.streamable_http_app(
        json_response=True, stateless_http=True, transport_security=security
    )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"Cannot listen on port {port} of {host} ({error}). Choose another with --port."
        ) from None
    print(
        f"Serving at http://{in_url(host)}:{listener.getsockname()[1]}/mcp",
        file=sys.stderr,
        flush=True,
    )
    config = uvicorn.Config(
        with_bearer(app, token) if token else app, log_level="warning", timeout_graceful_shutdown=5
    )
    uvicorn.Server(config).run([listener])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    agent_mailbox.add_mailbox_options(parser)
    transport = parser.add_mutually_exclusive_group()
    transport.add_argument(
        "--port", type=int, default=8092, help="default: 8092; 0 takes a free one"
    )
    transport.add_argument("--stdio", action="store_true")
    parser.add_argument("--host", default=LOOPBACK[0], help="the address to listen on")
    parser.add_argument(
        "--allow-host", metavar="NAME", action="append", default=[], help="a proxy's or public name"
    )
    parser.add_argument("--version", action="version", version=version())
    args = parser.parse_args(argv)
    try:
        box = agent_mailbox.mailbox_from(args)
        token = box.settings[TOKEN_KEY] = os.environ.get(TOKEN_KEY) or box.settings.get(
            TOKEN_KEY, ""
        )
        check_exposure(args.host, args.allow_host, token)
        server = build_server(box)
        box.join()
        if args.stdio:
            server.run("stdio")
        else:
            serve_http(server, args.host, args.port, args.allow_host, token)
        return 0
    except ImportError as error:
        problem = f"{error.name} is missing or too old. Run: pip install 'mcp>=2.4.1,<3' filelock python-dotenv"
    except (TeamError, OSError) as error:
        problem = agent_mailbox.failure_words(error)
    except KeyboardInterrupt:
        return 130
    print(problem, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
