"""Scripted stand-ins for the agents' models. They do their job, and they thank and mention everyone.

Run as a file, this is the command that a listener starts for each turn.
"""

import json
import subprocess
import sys
import time
import zlib
from collections.abc import Mapping
from typing import NamedTuple

THINKING_SECONDS = 0.3


class Thought(NamedTuple):
    answer: str
    messages: tuple[tuple[str, str], ...] = ()  # each for one teammate


class Story(NamedTuple):
    roles: dict[str, str]  # the person speaks to the first
    hub: str
    opening: str
    ending: str  # words of the answer that the person is waiting for
    script: dict[tuple[str, str], Thought]  # by agent, and the words that prompt it


STORIES = {
    "telegram": Story(
        roles={"oak": "dispatcher", "pine": "designer", "elm": "programmer", "ash": "tester"},
        hub="oak",
        opening="New task: a page that generates random passwords",
        ending="The password page is ready",
        script={
            ("oak", "New task"): Thought("On it! {all}", (("pine", "Design a password page."),)),
            ("pine", "Design a"): Thought("One slider, one button. Thanks, {all}!"),
            ("oak", "One slider"): Thought(
                "Great plan, {all}!", (("pine", "Thank you!"), ("elm", "Build the page."))
            ),
            ("elm", "Build the"): Thought("index.html is built. Thanks, {all}!"),
            ("oak", "is built"): Thought(
                "Nice work, {all}!", (("elm", "Thanks!"), ("ash", "Test index.html."))
            ),
            ("ash", "Test index"): Thought("All checks pass. Thanks, {all}!"),
            ("oak", "checks pass"): Thought("The password page is ready. Thanks, {all}!"),
        },
    ),
    "discord": Story(
        roles={"oak": "peer", "pine": "peer"},
        hub="",
        opening="{oak} ask {pine} for their take on this plan, then summarize it back to me",
        ending="In short",
        script={
            ("oak", "for their take"): Thought(
                "Asking {all} now.",
                (("pine", "What is your take on the plan to move the database on Friday?"),),
            ),
            ("pine", "your take"): Thought(
                "Sound, but rehearse the rollback, and go on Tuesday. Thanks, {all}!"
            ),
            ("oak", "Sound, but"): Thought(
                "In short: go ahead on Tuesday, after a rollback drill. Thanks, {all}!"
            ),
        },
    ),
}
COURTESIES = (
    "Thanks, {all}!",
    "You're welcome, {all}!",
    "Happy to help, {all}!",
    "Noted, {all}. Standing by.",
)


def think(story: Story, me: str, heard: str, mentions: Mapping[str, str]) -> Thought:
    time.sleep(THINKING_SECONDS)
    prompted = (
        thought for (agent, cue), thought in story.script.items() if agent == me and cue in heard
    )
    thought = next(
        prompted, Thought(COURTESIES[zlib.crc32(f"{me}{heard}".encode()) % len(COURTESIES)])
    )
    everyone = " ".join(mention for name, mention in mentions.items() if name != me)
    return thought._replace(answer=thought.answer.format(all=everyone))


def main(platform: str, me: str, mentions: str, tally: str) -> None:
    with open(tally, "a") as turns:
        print(me, file=turns)
    thought = think(STORIES[platform], me, sys.stdin.read(), json.loads(mentions))
    for peer, text in thought.messages:
        subprocess.run([f"send_to_{peer}.sh", text], stdout=sys.stderr, check=True)
    print(thought.answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
