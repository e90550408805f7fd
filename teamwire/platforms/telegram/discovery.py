"""Finding the group that the bots were added to. The Bot API lists none, so only updates tell."""

import time
from collections.abc import Iterator

from teamwire.core.store import Record
from teamwire.platforms.setup import Chat, Search
from teamwire.platforms.telegram.client import TelegramClient, TelegramRefusal
from teamwire.setup.teamfile import Agent
from teamwire.setup.words import listed, one_line

READER_SECONDS = 3  # a program that polls would have taken an update in far less
NOTHING_SEEN = (
    "No group is in sight yet. If the bots are in it already, write something there. "
    "A bot that another program reads is left alone: then give the group with --group."
)


def find_groups(agents: list[Agent]) -> Search:
    """Only one that holds every bot counts, since a stranger can add one to a group too."""
    clients = {agent.name: TelegramClient(agent) for agent in agents}
    search = Search([], NOTHING_SEEN)
    for group_id in dict.fromkeys(_groups_heard_of(list(clients.values()))):
        views = {name: _group_as_seen_by(client, group_id) for name, client in clients.items()}
        group = next(filter(None, views.values()), None)
        if not group:
            continue
        title = one_line(group.get("title", ""))
        absent = [name for name, view in views.items() if not view]
        if absent:
            search.hint = f"{title} still lacks the bot of {listed(absent)}."
        elif not group.get("is_forum"):
            search.hint = f"Switch on Topics in the settings of {title}."
        elif (chat := Chat(str(group["id"]), title)) not in search.chats:
            search.chats.append(chat)
    return Search(search.chats) if search.chats else search


def _groups_heard_of(clients: list[TelegramClient]) -> Iterator[int]:
    """A second poll would cut off the first, so only a bot whose updates lie unread is asked."""
    waiting = {client: first for client in clients if (first := _unread(client))}
    if waiting:
        time.sleep(READER_SECONDS)
    for client, at_first in waiting.items():
        if _unread(client) < at_first:
            continue
        # With no offset it confirms none, so they are all there for the agent.
        for update in client.call("getUpdates", timeout=0):
            chat = (update.get("my_chat_member") or update.get("message") or {}).get("chat", {})
            if chat.get("type") in ("group", "supergroup"):
                yield chat["id"]


def _unread(client: TelegramClient) -> int:
    info = client.call("getWebhookInfo")
    return 0 if info.get("url") else int(info.get("pending_update_count", 0))


def _group_as_seen_by(client: TelegramClient, group_id: int) -> Record | None:
    """None unless the bot is a member: any bot may look at a public group."""
    bot_id = int(client.token.partition(":")[0])
    try:
        group: Record = client.call("getChat", chat_id=group_id)
        status = client.call("getChatMember", chat_id=group_id, user_id=bot_id)["status"]
    except TelegramRefusal as refusal:  # switching on Topics gives a small group a new id
        return _group_as_seen_by(client, refusal.moved_to) if refusal.moved_to else None
    return None if status in ("left", "kicked") else group
