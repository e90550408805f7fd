"""The part of `init` that waits for the bots to be added to a chat, and notes it and its owner."""

import time

from teamwire.core.errors import ConfigError
from teamwire.operator.asking import answer
from teamwire.platforms.setup import Chat, PlatformSetup, Search
from teamwire.setup.words import one_line

LOOK_SECONDS = 2


def fill_in_chat(platform: PlatformSetup, patience: float) -> None:
    """Writes the chat's id in the team file, if it is found in time."""
    print(platform.how_to_invite)
    for agent in platform.team.members:
        print(f"  {agent.name}: {platform.invitation(agent)}")
    print("Waiting for them to arrive. Ctrl+C stops, and init then goes on from here.", flush=True)
    search = _wait_for_bots(platform, patience)
    chat = _choose(search.chats) if search.chats else None
    if chat:
        platform.chat_id = chat.id
        platform.team.remember({platform.chat_key: chat.id})
        print(f"The team meets in {one_line(chat.title)} ({chat.id}).")


def fill_in_owner(platform: PlatformSetup) -> None:
    owner = platform.find_owner()
    if owner:
        platform.team.remember({"TEAM_HUMANS": owner.id})
        print(f"It takes orders from the owner, {one_line(owner.name)} ({owner.id}).")


def _wait_for_bots(platform: PlatformSetup, patience: float) -> Search:
    deadline = time.monotonic() + patience
    last_hint = ""
    while True:
        search = platform.find_chats()
        if search.hint not in ("", last_hint):
            last_hint = search.hint
            print(search.hint, flush=True)
        if search.chats or time.monotonic() >= deadline:
            return search
        time.sleep(LOOK_SECONDS)


def _choose(chats: list[Chat]) -> Chat | None:
    if len(chats) == 1:
        return chats[0]
    by_number = {str(number): chat for number, chat in enumerate(chats, 1)}

    def parse(number: str) -> Chat | None:
        if number and number not in by_number:
            raise ConfigError(f"Give a number from 1 to {len(chats)}.")
        return by_number.get(number)

    print("The bots could meet in any of these:")
    for number, chat in by_number.items():
        print(f"  {number}. {one_line(chat.title)} ({chat.id})")
    return answer(None, "Number", parse)
