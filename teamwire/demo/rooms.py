"""A stand-in chat with a story's bots in it, seen the same way on either platform."""

from typing import NamedTuple

from teamwire.demo.discord import FakeDiscord
from teamwire.demo.loopback import Json
from teamwire.demo.minds import STORIES
from teamwire.demo.telegram import FakeTelegram

PERSON_ID = 42
PERSON = "you"


class Said(NamedTuple):
    author: str
    text: str
    place: int  # the Telegram topic, or 0


class Room:
    platform: str
    chat: FakeTelegram | FakeDiscord

    def __init__(self) -> None:
        self.story = STORIES[self.platform]
        bots = {name: self.chat.add_bot(name) for name in self.story.roles}
        self.tokens = {name: bot.token for name, bot in bots.items()}
        self.names = {str(bot.id): name for name, bot in bots.items()} | {str(PERSON_ID): PERSON}
        self.mentions = {
            name: self._mention(str(bot.id), bot.username) for name, bot in bots.items()
        }
        self.places = {name: self._make_place(name) for name in bots}

    def transcript(self) -> list[Said]:
        return [self._read(message) for message in list(self.chat.messages)]

    def open_story(self) -> None:
        """The person asks."""
        self._ask(self.story.opening.format_map(self.mentions), next(iter(self.places.values())))

    def has_ending(self) -> bool:
        return any(self.story.ending in said.text for said in self.transcript())

    def settings(self) -> Json:
        """The team file's lines that say where the chat is."""
        raise NotImplementedError

    def post(self, name: str, text: str, place: int) -> None:
        raise NotImplementedError

    def _mention(self, bot_id: str, username: str) -> str:
        raise NotImplementedError

    def _make_place(self, name: str) -> int:
        raise NotImplementedError

    def _ask(self, text: str, place: int) -> None:
        raise NotImplementedError

    def _read(self, message: Json) -> Said:
        raise NotImplementedError


class TelegramRoom(Room):
    platform = "telegram"
    chat: FakeTelegram

    def __init__(self) -> None:
        self.chat = FakeTelegram()
        super().__init__()

    def settings(self) -> Json:
        topics = {f"{name.upper()}_TOPIC_ID": topic for name, topic in self.places.items()}
        return {
            "TELEGRAM_GROUP_ID": self.chat.group_id,
            "TELEGRAM_API_URL": self.chat.url,
            **topics,
        }

    def post(self, name: str, text: str, place: int) -> None:
        fields = {"chat_id": self.chat.group_id, "message_thread_id": place, "text": text}
        self.chat.call(self.tokens[name], "sendMessage", fields)

    def _mention(self, bot_id: str, username: str) -> str:
        return f"@{username}"

    def _make_place(self, name: str) -> int:
        return self.chat.create_topic(name)

    def _ask(self, text: str, place: int) -> None:
        self.chat.say(PERSON_ID, text, topic=place)

    def _read(self, message: Json) -> Said:
        return Said(
            self.names[str(message["from"]["id"])],
            message["text"],
            message.get("message_thread_id", 0),
        )


class DiscordRoom(Room):
    platform = "discord"
    chat: FakeDiscord

    def __init__(self) -> None:
        self.chat = FakeDiscord()
        super().__init__()

    def settings(self) -> Json:
        where = {"DISCORD_CHANNEL_ID": self.chat.channel_id, "DISCORD_API_URL": self.chat.url}
        return {"TEAM_PLATFORM": self.platform, **where}

    def post(self, name: str, text: str, place: int) -> None:
        self.chat.call(
            self.tokens[name], f"POST /channels/{self.chat.channel_id}/messages", {"content": text}
        )

    def _mention(self, bot_id: str, username: str) -> str:
        return f"<@{bot_id}>"

    def _make_place(self, name: str) -> int:
        return 0

    def _ask(self, text: str, place: int) -> None:
        self.chat.say(PERSON_ID, text)

    def _read(self, message: Json) -> Said:
        return Said(self.names[message["author"]["id"]], message["content"], 0)
