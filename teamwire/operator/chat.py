"""What setting up needs from a chat platform. Telegram and Discord differ only behind this seam."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import urlsplit

import requests

from teamwire.core.errors import TeamError
from teamwire.operator.settings import Setting
from teamwire.operator.teamfile import Agent, TeamFile

MAX_WAIT_SECONDS = 60
ATTEMPTS = 4


class Unreachable(TeamError):
    """The platform gave no usable answer."""

    exit_code = 4


@dataclass
class Bot:
    """What the platform says about an agent's bot, and what a person must still do for it."""

    id: str
    username: str
    in_chat: bool = True
    todo: list[str] = field(default_factory=list)


class Client(ABC):
    """One bot's calls to its platform. No error that leaves here holds the token."""

    url_key: ClassVar[str]

    def __init__(self, api_url: str, token: str, timeout: float) -> None:
        self.api_url, self.token, self.timeout = api_url, token, timeout

    @abstractmethod
    def retry_after(self, answer: dict[str, Any]) -> float:
        """The seconds that a 429 answer asks for."""

    def request(self, method: str, path: str, **options: Any) -> tuple[int, Any]:
        """The status and JSON body of a call, having waited out short rate limits."""
        for _ in range(ATTEMPTS):
            status, answer = self._request_once(method, path, options)
            if status != 429:
                return status, answer
            wait = self.retry_after(answer)
            if wait > MAX_WAIT_SECONDS:
                break
            time.sleep(wait)
        raise Unreachable(
            f"{self._host} is limiting this bot's calls. Try again in {wait:.0f} seconds."
        )

    def _request_once(self, method: str, path: str, options: dict[str, Any]) -> tuple[int, Any]:
        advice = f"Check the network and {self.url_key}, then try again."
        try:
            response = requests.request(
                method, self.api_url + path, timeout=self.timeout, **options
            )
        except requests.RequestException as error:  # its text may quote the address, token and all
            raise Unreachable(
                f"No answer from {self._host} ({type(error).__name__}). {advice}"
            ) from None
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict | list):
            raise Unreachable(
                f"{self._host} answered {response.status_code} with a page, not the API: a proxy or Cloudflare "
                f"may be blocking this machine, or the address is wrong. {advice}"
            )
        if response.status_code >= 500:
            raise Unreachable(
                f"{self._host} has a fault of its own ({response.status_code}). Try again later."
            )
        return response.status_code, answer

    def scrub(self, text: object) -> str:
        return str(text).replace(self.token, "<token>")[:200]

    @property
    def _host(self) -> str:
        return urlsplit(self.api_url).netloc.rpartition("@")[2]


class Platform(ABC):
    name: ClassVar[str]  # as in TEAM_PLATFORM and in Hermes's settings
    chat_key: ClassVar[str]
    chat_help: ClassVar[str]
    token_help: ClassVar[str]
    humans_help: ClassVar[str]
    default_api_url: ClassVar[str]
    client_class: ClassVar[type[Client]]
    needs_usernames: ClassVar[bool]  # whether a mention is made of the username, not the id
    token_pattern: ClassVar[str]

    def __init__(self, team: TeamFile) -> None:
        self.team = team
        self.chat_id = self.parse_chat(team.get(self.chat_key)) or ""
        self.api_url = (team.get(self.client_class.url_key) or self.default_api_url).rstrip("/")

    @property
    def timeout(self) -> float:
        return float(self.team.get("TEAM_HTTP_TIMEOUT") or 30)

    @staticmethod
    @abstractmethod
    def parse_chat(text: str) -> str | None:
        """The id of the team's chat, from an id or a pasted link."""

    @staticmethod
    @abstractmethod
    def bot_id_in(token: str) -> str | None:
        """The id that a token carries, or None if it is not shaped like a token."""

    @abstractmethod
    def survey(self, agent: Agent) -> Bot:
        """Ask about an agent's bot and its place in the chat, changing nothing."""

    @abstractmethod
    def manual_steps(self) -> list[str]:
        """What a person must do that no call can confirm."""

    @abstractmethod
    def hermes_config(self, agent: Agent) -> list[Setting]:
        """This platform's own part of config.yaml."""

    @abstractmethod
    def hermes_env(self, agent: Agent) -> list[Setting]:
        """This platform's own part of .env."""

    def lacking_topics(self) -> list[Agent]:
        """The agents for which `create_topic` must be called."""
        return []

    def create_topic(self, agent: Agent) -> str:
        raise NotImplementedError

    def check_bots(self, bots: list[Bot]) -> None:  # noqa: B027
        """Refuse if, taken together, the bots cannot be set up yet."""

    def problems(self) -> Iterator[str]:
        """What is wrong in the team file for this platform."""
        if not self.chat_id:
            state = "is not usable" if self.team.get(self.chat_key) else "is missing"
            yield f"{self.chat_key} {state}. {self.chat_help}"
        for agent in self.team.agents:
            if (
                agent.has_toolkit
                and agent.token
                and not re.fullmatch(self.token_pattern, agent.token, re.ASCII)
            ):
                yield f"{agent.key('BOT_TOKEN')} is not a {self.name.title()} bot token. {self.token_help}"
            if not agent.has_toolkit and self.needs_usernames and not agent.username:
                yield f"{agent.key('USERNAME')} is missing. An agent with TOOLKIT=no needs its bot's username."
            elif self.needs_usernames and not re.fullmatch(r"\w*", agent.username, re.ASCII):
                yield f"{agent.key('USERNAME')} is not a username. Write it as in oak_bot."
