"""What each subcommand does. One that returns nothing has succeeded."""

import argparse
import json
import os
import shutil
import sys
from functools import partial

from teamwire.core.errors import ConfigError
from teamwire.core.processes import interrupt_on, run_program
from teamwire.core.text import read_input
from teamwire.mailbox.box import Mailbox, sent_words
from teamwire.mailbox.letters import BOM, LARGEST_FILE, Letter, lines_of, utc_timestamp
from teamwire.mailbox.watcher import MOST_ATTEMPTS, Watcher
from teamwire.mailbox.words import headline, name_list


def do_join(box: Mailbox, args: argparse.Namespace) -> None:
    state = "has joined" if box.join() else "is already in"
    print(f"{box.me} {state} the mailbox at {box.root}. Its peers: {name_list(box.peers())}.")


def do_send(box: Mailbox, args: argparse.Namespace) -> None:
    body = _given_text(args.text, args.file)
    letter = box.send(args.peer, args.topic, body, args.reply_to)
    if args.json:
        print(json.dumps(letter.summary() | {"unsynced": box.unsynced}))
    else:
        print(sent_words(box, letter))


def _given_text(text: str | None, file: str | None) -> str:
    if text is not None and text != "-":
        if file:
            raise ConfigError("Give TEXT or --file, not both.")
        # Under an ASCII locale, an argument's UTF-8 arrives escaped.
        return text.encode(errors="surrogateescape").decode(errors="surrogateescape")
    is_piped = sys.stdin and not sys.stdin.isatty()
    if not file and not is_piped:
        raise ConfigError("Give the letter as TEXT, with --file FILE, or on standard input.")
    lines = lines_of(read_input(file or "-", LARGEST_FILE + 1))
    return "".join(lines).removeprefix(BOM)


def do_list(box: Mailbox, args: argparse.Namespace) -> None:
    letters = box.list(pending=args.pending, everyone=args.all)
    claims = box.claims()
    if not box.root.is_dir():
        box.warn(
            f"There is no mailbox at {box.root} yet. "
            "If yours is elsewhere, name it with --root DIR."
        )
    elif not letters and box.me not in box.folders().values():
        box.warn(f"{box.me} has no folder in {box.root}. Its agents are: {name_list(box.peers())}.")
    if args.json:
        print(json.dumps([letter.summary() for letter in letters]))
        return
    for letter in letters:
        row = f"{letter.status:10}{headline(letter)}"
        if letter.status == "read" and letter.path in claims:
            row += f" [unfinished: attempt {claims[letter.path]['attempts']} of {MOST_ATTEMPTS}]"
        print(row)
    if not letters:
        mail = "unread mail" if args.pending else "mail"
        reader = "anyone" if args.all else box.me
        print(f"No {mail} for {reader}.")


def do_read(box: Mailbox, args: argparse.Namespace) -> None:
    print(box.read(args.seq, args.sender).text, end="")


def do_watch(box: Mailbox, args: argparse.Namespace) -> int:
    command = without_dashes(args.command)
    if command and not shutil.which(command[0]):
        raise ConfigError(
            f"Cannot run {command[0]!r}. "
            "Give a program and its arguments, as separate words, after --."
        )
    if not (0 < args.interval < 1e6 and 0 < args.timeout < 1e6):
        raise ConfigError(
            "--interval and --timeout take a number of seconds above 0 and below a million."
        )
    interrupt_on()
    if box.join():  # or a misspelt --root or --as would wait in silence for ever
        box.warn(
            f"{box.me} is new to the mailbox at {box.root}. "
            "If that is a surprise, check --root and --as."
        )
    respond = partial(_give_to_command, box, command, args.timeout)
    if not args.once:
        Watcher(box).forever(respond, args.interval)
    return 0 if Watcher(box).once(respond) else 1


def without_dashes(words: list[str]) -> list[str]:
    """What follows a leading --."""
    return words[1:] if words[:1] == ["--"] else words


def _give_to_command(
    box: Mailbox, command: list[str], seconds: float, letter: Letter, attempt: int
) -> bool:
    print(f"{utc_timestamp()} Letter {headline(letter)}", flush=True)
    if not command:
        print(letter.body, flush=True)
        return True
    env = os.environ | {
        "MAILBOX_ROOT": str(box.root),
        "MAILBOX_FROM": letter.sender,
        "MAILBOX_SEQ": str(letter.seq),
        "MAILBOX_ATTEMPT": str(attempt),
    }
    finished = run_program(command, seconds, stdin=letter.text.encode(), env=env, capture=False)
    if finished.status == 0:
        return True
    outcome = "ran out of time" if finished.status is None else f"ended with {finished.status}"
    next_step = "It will be tried again"
    if attempt >= MOST_ATTEMPTS:
        next_step = "Given up: set it to pending to start over"
    box.warn(
        f"The command {outcome} on {letter.path}, attempt {attempt} of {MOST_ATTEMPTS}. "
        f"{next_step}."
    )
    return False
