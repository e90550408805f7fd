"""A Telegram group as people and bots see it: its topics, its messages, and who receives which."""

import copy
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count

from teamwire.testing.loopback import Json
from teamwire.testing.telegram_text import entity_text, render

OWNER_ID = 1000
LONGEST_TEXT = 4096
# The `from` of a post in the group's name, and of one in a channel's.
GROUP_STAND_IN = {"id": 1087968824, "is_bot": True, "first_name": "Group"}
CHANNEL_STAND_IN = {"id": 136817688, "is_bot": True, "first_name": "Channel"}


@dataclass(eq=False)
class Bot:
    """A bot and its standing in the group. The defaults make a working teammate."""

    id: int
    name: str
    username: str
    token: str = field(repr=False)
    admin: bool = True
    can_manage_topics: bool = True
    privacy: bool = False
    bot_to_bot: bool = True
    member: bool = True
    banned: bool = False
    muted: bool = False
    webhook_url: str = ""
    allowed_updates: list[str] = field(default_factory=list)  # empty: all but reactions
    updates: deque[Json] = field(default_factory=deque, repr=False)
    last_update_id: int = 0
    menus: dict[str, list[Json]] = field(default_factory=dict, repr=False)  # by type of scope

    @property
    def user(self) -> Json:
        return {"id": self.id, "is_bot": True, "first_name": self.name, "username": self.username}

    @property
    def in_group(self) -> bool:
        return self.member and not self.banned

    def wants(self, kind: str) -> bool:
        return kind in self.allowed_updates if self.allowed_updates else kind != "message_reaction"


@dataclass
class Topic:
    name: str
    creation: Json
    closed: bool = False

    def is_managed_by(self, bot: Bot) -> bool:
        """Such a bot may reopen it, and may post in it while it is closed."""
        return (bot.admin and bot.can_manage_topics) or self.creation["from"]["id"] == bot.id


@dataclass
class Post:
    message: Json
    audience: list[Bot]
    reactions: dict[int, list[Json]] = field(default_factory=dict)


def person(user_id: int) -> Json:
    return {"id": user_id, "is_bot": False, "first_name": f"User{user_id}"}


def text_fields(text: str, entities: list[Json], key: str = "text") -> Json:
    entities_key = "entities" if key == "text" else "caption_entities"
    return {name: value for name, value in ((key, text), (entities_key, entities)) if value}


def _as_the_app_cuts(text: str) -> list[str]:
    """After a line or else a word, if one ends in the second half of what fits."""
    pieces = []
    while len(text) > LONGEST_TEXT:
        ends = (text.rfind(blank, LONGEST_TEXT // 2, LONGEST_TEXT) for blank in "\n ")
        end = next((end for end in ends if end > 0), LONGEST_TEXT)
        pieces.append(text[:end])
        text = text[end:]
    return [*pieces, text]


def _commands(message: Json) -> list[str]:
    found = (entity for entity in message.get("entities", []) if entity["type"] == "bot_command")
    return [entity_text(message["text"], entity).lower() for entity in found]


def _is_addressed(bot: Bot, message: Json) -> bool:
    target = message.get("reply_to_message")
    if target and "forum_topic_created" not in target and target["from"]["id"] == bot.id:
        return True
    return any(command.endswith(f"@{bot.username.lower()}") for command in _commands(message))


def _receives(bot: Bot, message: Json, sender: Bot | None) -> bool:
    if bot is sender or not bot.in_group:
        return False
    reads_all = bot.admin or not bot.privacy
    if sender is None:
        return reads_all or _is_addressed(bot, message)
    if _is_addressed(bot, message):
        return bot.bot_to_bot or sender.bot_to_bot
    return bot.bot_to_bot and reads_all


class TelegramGroup:
    """The public methods are what people do in their Telegram app."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.group_id = -1001234567890
        self.is_forum = True
        self.username = ""  # which makes it public
        self.bystanders = 0  # people in it beside its owner
        self.bots: dict[int, Bot] = {}
        self.anonymous_admins: set[int] = set()  # people whose posts bear the group's name
        self.topics: dict[int, Topic] = {}
        self.messages: list[Json] = []  # without service messages, such as a topic's creation
        self._clock = clock
        self._presses = count(1)
        self._changed = threading.Condition()
        self._former_ids: set[int] = set()
        self._files: dict[str, bytes] = {}
        # A bot's private chats share one sequence of ids, under its id. The group's is under 0.
        self._last_ids = Counter({0: 1})
        self._posts: dict[tuple[int, int], Post] = {}

    def add_bot(self, name: str) -> Bot:
        bot_id = 7000000001 + len(self.bots)
        secret = f"standin{bot_id}".ljust(33, "x")
        self.bots[bot_id] = Bot(bot_id, name, f"{name}_bot", f"{bot_id}:AA{secret}")
        return self.bots[bot_id]

    def admit(self, bot: Bot) -> None:
        """The owner adds a bot to the group, as its link does."""
        bot.member = True
        change = {
            "chat": self._chat(self.group_id),
            "from": person(OWNER_ID),
            "date": int(self._clock()),
            "old_chat_member": {"status": "left", "user": bot.user},
            "new_chat_member": {"status": "member", "user": bot.user},
        }
        with self._changed:
            self._deliver("my_chat_member", change, [bot])

    def create_topic(self, name: str) -> int:
        return self._open_topic(name, person(OWNER_ID))

    def close_topic(self, topic: int) -> None:
        self.topics[topic].closed = True

    def delete_topic(self, topic: int) -> None:
        del self.topics[topic]

    def migrate(self) -> int:
        """Give the group a new id, as its upgrade to a supergroup does."""
        self._former_ids.add(self.group_id)
        self.group_id -= 1
        return self.group_id

    def say(
        self,
        user_id: int,
        text: str,
        topic: int | None = None,
        reply_to: Json | int | None = None,
        private_to: Bot | None = None,
    ) -> Json:
        """A person posts. A long text is cut in pieces, of which the first is given back."""
        pieces = [text_fields(*render(piece)) for piece in _as_the_app_cuts(text)]
        first = self.send(user_id, pieces[0], topic, reply_to, private_to)
        for piece in pieces[1:]:
            self.send(user_id, piece, topic, reply_to, private_to)
        return first

    def send(
        self,
        user_id: int,
        content: Json,
        topic: int | None = None,
        reply_to: Json | int | None = None,
        private_to: Bot | None = None,
    ) -> Json:
        """A person posts a message with these fields, such as a sticker or a rich message.

        A reply stays in its target's topic unless `topic` names another.
        """
        with self._changed:
            if isinstance(reply_to, int):
                reply_to = self._posts[private_to.id if private_to else 0, reply_to].message
            if topic is None and reply_to and reply_to.get("is_topic_message"):
                topic = reply_to["message_thread_id"]
            chat = self._chat(user_id if private_to else self.group_id)
            author = CHANNEL_STAND_IN if "sender_chat" in content else person(user_id)
            if user_id in self.anonymous_admins and not private_to:
                author = GROUP_STAND_IN
                content = content | {"sender_chat": chat}
            return self._post(author, chat, content, topic, reply_to, private_to).message

    def upload(self, data: bytes) -> Json:
        """What every kind of file has, for `send`."""
        file_id = f"file_{len(self._files)}"
        self._files[file_id] = data
        return self._describe_file(file_id)

    def forward(self, user_id: int, message: Json, topic: int | None = None) -> Json:
        origin = {"type": "user", "date": message["date"], "sender_user": message["from"]}
        place = ("message_id", "from", "chat", "date", "message_thread_id", "is_topic_message")
        content = {key: message[key] for key in message.keys() - {*place, "reply_to_message"}}
        return self.send(user_id, content | {"forward_origin": origin}, topic)

    def pin(self, user_id: int, message: Json) -> None:
        self._announce(user_id, {"pinned_message": message}, message.get("message_thread_id"))

    def rename_topic(self, user_id: int, topic: int, name: str) -> None:
        self.topics[topic].name = name
        self._announce(user_id, {"forum_topic_edited": {"name": name}}, topic)

    def edit(self, message: Json, text: str) -> Json:
        with self._changed:
            return self._rewrite(self._find(message), text_fields(*render(text)))

    def react(self, user_id: int, message: Json, emojis: Iterable[str]) -> None:
        """Set a person's reactions. Only admins that ask for `message_reaction` hear of it."""
        with self._changed:
            post = self._find(message)
            old = post.reactions.get(user_id, [])
            new = post.reactions[user_id] = [{"type": "emoji", "emoji": emoji} for emoji in emojis]
            change = {
                "chat": message["chat"],
                "message_id": message["message_id"],
                "user": person(user_id),
                "date": int(self._clock()),
                "old_reaction": old,
                "new_reaction": new,
            }
            if message["chat"]["type"] == "private":
                audience = post.audience or [self.bots[message["from"]["id"]]]
            else:
                audience = [bot for bot in self.bots.values() if bot.in_group and bot.admin]
            self._deliver("message_reaction", change, audience)

    def press(self, user_id: int, message: Json, data: str) -> None:
        """A person presses the button with this data. Only its post's bot hears of it."""
        with self._changed:
            press = {"id": str(next(self._presses)), "chat_instance": "1", "data": data}
            press_on = press | {"from": person(user_id), "message": self._find(message).message}
            self._deliver("callback_query", press_on, [self.bots[message["from"]["id"]]])

    def take_updates(self, bot: Bot) -> list[Json]:
        with self._changed:
            updates = list(bot.updates)
            bot.updates.clear()
            return updates

    def file_bytes(self, file_id: str) -> bytes:
        return self._files[file_id]

    def _describe_file(self, file_id: str) -> Json:
        return {
            "file_id": file_id,
            "file_unique_id": f"unique-{file_id}",
            "file_size": len(self.file_bytes(file_id)),
        }

    def _announce(self, user_id: int, event: Json, topic: int | None) -> None:
        """A service message comes from whoever acted, like any other."""
        with self._changed:
            self.messages.remove(self.send(user_id, event, topic))

    def _chat(self, chat_id: int) -> Json:
        if chat_id > 0:
            return {"id": chat_id, "type": "private", "first_name": person(chat_id)["first_name"]}
        group: Json = {"id": chat_id, "type": "supergroup", "title": "Team"}
        if self.is_forum:
            group["is_forum"] = True
        if self.username:
            group["username"] = self.username
        return group

    def _find(self, message: Json) -> Post:
        keys = ("message_id", "chat", "from", "date")
        for scope in (0, *self.bots):
            post = self._posts.get((scope, message["message_id"]))
            if post and post.message is message:
                return post
        return next(
            post
            for post in self._posts.values()
            if all(post.message[key] == message[key] for key in keys)
        )

    def _new_message(self, scope: int, author: Json, chat: Json) -> Json:
        self._last_ids[scope] += 1
        return {
            "message_id": self._last_ids[scope],
            "from": author,
            "chat": chat,
            "date": int(self._clock()),
        }

    def _open_topic(self, name: str, creator: Json) -> int:
        with self._changed:
            creation = self._new_message(0, creator, self._chat(self.group_id))
            topic: int = creation["message_id"]
            creation |= {"message_thread_id": topic, "is_topic_message": True}
            creation["forum_topic_created"] = {"name": name, "icon_color": 7322096}
            self.topics[topic] = Topic(name, creation)
            self._posts[0, topic] = Post(creation, [])
            return topic

    def _placement(self, chat: Json, topic: int | None, target: Json | None) -> Json:
        fields: Json = {}
        if topic and chat.get("is_forum"):
            fields = {"message_thread_id": topic, "is_topic_message": True}
            target = target or self.topics[topic].creation
        elif target and chat["type"] != "private" and not chat.get("is_forum"):
            fields = {"message_thread_id": target.get("message_thread_id", target["message_id"])}
        if target:
            fields["reply_to_message"] = {
                key: value for key, value in target.items() if key != "reply_to_message"
            }
        return fields

    def _post(
        self,
        author: Json,
        chat: Json,
        content: Json,
        topic: int | None,
        target: Json | None,
        private_with: Bot | None,
        lost: bool = False,
    ) -> Post:
        scope = private_with.id if private_with else 0
        message = self._new_message(scope, author, chat)
        message |= self._placement(chat, topic, target) | content
        sender = self.bots.get(author["id"])
        if private_with:
            audience = [] if sender else [private_with]
        else:
            audience = [bot for bot in self.bots.values() if _receives(bot, message, sender)]
        post = self._posts[scope, message["message_id"]] = Post(message, [] if lost else audience)
        self.messages.append(message)
        self._deliver("message", message, post.audience)
        return post

    def _rewrite(self, post: Post, content: Json) -> Json:
        for replaced in "entities", "reply_markup":
            post.message.pop(replaced, None)
        post.message.update(content, edit_date=int(self._clock()))
        self._deliver("edited_message", post.message, post.audience)
        return post.message

    def _deliver(self, kind: str, payload: Json, audience: list[Bot]) -> None:
        for bot in audience:
            if bot.wants(kind):
                bot.last_update_id += 1
                bot.updates.append({"update_id": bot.last_update_id, kind: copy.deepcopy(payload)})
        self._changed.notify_all()
