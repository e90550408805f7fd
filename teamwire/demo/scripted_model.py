"""A scripted stand-in for the agents' model. It does its job, and thanks and mentions everyone.

Run as a file, this is the command that a listener starts for each turn. So it imports only the
standard library.
"""

import json
import subprocess
import sys
import time
import zlib
from collections.abc import Mapping
from typing import NamedTuple

THINKING_SECONDS = 0.3


class Response(NamedTuple):
    answer: str  # in which {all} stands for a mention of every teammate
    to_peers: Mapping[str, str] = {}  # what it first sends to each


class Story(NamedTuple):
    roles: dict[str, str]  # the person speaks to the first
    hub: str
    opening: str
    ending: str  # words of the answer that the person is waiting for
    script: dict[tuple[str, str], Response]  # by agent, and the words that prompt it


STORIES = {
    "dispatcher": Story(
        roles={"oak": "dispatcher", "pine": "designer", "elm": "programmer", "ash": "tester"},
        hub="oak",
        opening="New task: a page that generates random passwords",
        ending="The password page is ready",
        script={
            ("oak", "New task"): Response("On it! {all}", {"pine": "Design a password page."}),
            ("pine", "Design a"): Response("One slider, one button. Thanks, {all}!"),
            ("oak", "One slider"): Response(
                "Great plan, {all}!", {"pine": "Thank you!", "elm": "Build the page."}
            ),
            ("elm", "Build the"): Response("index.html is built. Thanks, {all}!"),
            ("oak", "is built"): Response(
                "Nice work, {all}!", {"elm": "Thanks!", "ash": "Test index.html."}
            ),
            ("ash", "Test index"): Response("All checks pass. Thanks, {all}!"),
            ("oak", "checks pass"): Response("The password page is ready. Thanks, {all}!"),
        },
    ),
    "peers": Story(
        roles={"oak": "peer", "pine": "peer"},
        hub="",
        opening="{oak} ask {pine} for their take on this plan, then summarize it back to me",
        ending="In short",
        script={
            ("oak", "for their take"): Response(
                "Asking {all} now.",
                {"pine": "What is your take on the plan to move the database on Friday?"},
            ),
            ("pine", "your take"): Response(
                "Sound, but rehearse the rollback, and go on Tuesday. Thanks, {all}!"
            ),
            ("oak", "Sound, but"): Response(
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


def respond(story: Story, me: str, heard: str, mentions: Mapping[str, str]) -> Response:
    time.sleep(THINKING_SECONDS)
    response = _scripted(story, me, heard)
    teammates = " ".join(mention for name, mention in mentions.items() if name != me)
    return response._replace(answer=response.answer.format(all=teammates))


def _scripted(story: Story, me: str, heard: str) -> Response:
    """What the script does not foresee gets a courtesy, and the same one in every run."""
    for (agent, prompt), response in story.script.items():
        if agent == me and prompt in heard:
            return response
    choice = zlib.crc32(f"{me}{heard}".encode()) % len(COURTESIES)
    return Response(COURTESIES[choice])


def main(story_name: str, me: str, mentions_json: str, turns_file: str) -> None:
    with open(turns_file, "a") as turns:
        print(me, file=turns)
    response = respond(STORIES[story_name], me, sys.stdin.read(), json.loads(mentions_json))
    for peer, text in response.to_peers.items():
        subprocess.run([f"send_to_{peer}.sh", text], stdout=sys.stderr, check=True)
    print(response.answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
