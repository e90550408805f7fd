"""`demo`: give one request to a team with Teamwire and to the same team without, and count the turns."""

import argparse
import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.live import Live

from teamwire.core.errors import ConfigError
from teamwire.core.files import write_whole
from teamwire.demo import export
from teamwire.demo.rooms import DiscordRoom, TelegramRoom
from teamwire.demo.sides import Guarded, Unguarded
from teamwire.demo.telegram import FakeTelegram
from teamwire.demo.view import View
from teamwire.setup.edits import check_writable

FRAME_SECONDS = 0.12
ROWS_AROUND_CHATS = 12
MOST_LIVE_ROWS = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--discord", action="store_true", help="two peers on Discord, in place of four on Telegram"
    )
    choice.add_argument(
        "--export", metavar="DIR", type=Path, help="save both chats as Telegram Desktop exports"
    )
    parser.add_argument(
        "--svg", metavar="FILE", type=Path, help="save a picture of the final screen"
    )


def run(args: argparse.Namespace) -> int:
    check_destinations(args.svg, args.export)
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # so that the listeners and the folder go too
    console, room = Console(highlight=False), DiscordRoom if args.discord else TelegramRoom
    with tempfile.TemporaryDirectory(prefix="teamwire-demo-") as folder:
        guarded, unguarded = Guarded(room(), Path(folder)), Unguarded(room())
        view = View(guarded, unguarded)
        play(view, console)
        if console.is_terminal:
            console.print(view.screen(console))
        else:
            print(view.plain())
        if args.svg:
            write_whole(args.svg, view.svg().encode(), 0o644)
            print(f"Saved the picture as {args.svg}.")
        if args.export:
            chats = {"guarded": guarded.room.chat, "unguarded": unguarded.room.chat}
            telegram = {
                side: chat for side, chat in chats.items() if isinstance(chat, FakeTelegram)
            }
            export.write(args.export, telegram, guarded.team_file)
            print(
                f"Saved guarded/result.json, unguarded/result.json and {export.ROSTER} in {args.export}."
            )
    return 0


def check_destinations(svg: Path | None, exports: Path | None) -> None:
    if svg:
        if svg.is_dir():
            raise ConfigError(f"{svg} is a folder. Give --svg the name of a file.")
        check_writable(svg.absolute().parent)
    if exports:
        check_writable(exports.absolute())
        export.check_folder(exports)


def play(view: View, console: Console) -> None:
    """Run both teams to their end. Only a terminal shows them on the way."""
    sides = view.guarded, view.unguarded
    with ExitStack() as stack:
        live = Live(
            "Setting up the team with apply, in a temporary folder ...",
            console=console,
            transient=True,
        )
        live.auto_refresh = False
        if console.is_terminal:
            stack.enter_context(live)
        for side in sides:
            stack.enter_context(side.running())
        for side in sides:
            side.room.open_story()
        while not (view.guarded.is_over() and view.unguarded.is_over()):
            if live.is_started:
                rows = max(1, min(console.height - ROWS_AROUND_CHATS, MOST_LIVE_ROWS))
                live.update(view.screen(console, rows), refresh=True)
            time.sleep(FRAME_SECONDS)
