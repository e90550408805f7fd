"""Fetching a file from Telegram, which gives a path for its id."""

from pathlib import Path

from teamwire.core.errors import DownloadFailed, TeamError
from teamwire.core.secrets import secret_of_token
from teamwire.core.settings import DEFAULTS
from teamwire.core.store import Record
from teamwire.core.team import Team, without_tokens
from teamwire.platforms.interface import Downloader
from teamwire.platforms.telegram.post import TelegramPoster

UNREADABLE_FOLDER = (
    "the Bot API server keeps it in a folder that this agent cannot read. "
    "Let the agent read the server's --dir, under the same path"
)
SERVES_NO_FILES = (
    "A Bot API server of your own serves no files: start it with --local on the agents' machine, "
    "or put a web server in front that serves /file/"
)


class TelegramDownloader(Downloader):
    poster: TelegramPoster

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.poster = TelegramPoster(team)

    def fetch(self, file: Record) -> tuple[bytes, object]:
        found = self._look_up(file["id"])
        path = found["file_path"]
        content = self._read_from_disk(Path(path))
        if content is None:
            content = self._read_from_web(path)
        return content, found.get("file_size")

    def _look_up(self, file_id: str) -> Record:
        try:
            said = self.poster.call("getFile", json={"file_id": file_id}).fields
        except TeamError:
            raise DownloadFailed("the chat service did not answer") from None
        if not said.get("ok"):
            reason = str(said.get("description", "no answer"))
            raise DownloadFailed(without_tokens(self.team, reason))
        found = said.get("result")
        if not (isinstance(found, dict) and isinstance(found.get("file_path"), str)):
            raise DownloadFailed("the chat service gave no address for it")
        return found

    def _read_from_disk(self, path: Path) -> bytes | None:
        """A server with --local names a file in the bot's own folder. No other file is read."""
        secret = secret_of_token(self.poster.token)
        in_bots_folder = secret in str(path.parent) and ".." not in path.parts
        try:
            if not (path.is_absolute() and in_bots_folder and path.is_file()):
                return None
            with open(path, "rb") as source:
                return source.read(self.poster.limits.largest_file + 1)
        except OSError:
            return None

    def _read_from_web(self, path: str) -> bytes:
        url = self.poster.url(path, "file/")
        try:
            return self.poster.http.download(url, self.poster.limits.largest_file)
        except DownloadFailed as error:
            if Path(path).is_absolute():
                raise DownloadFailed(f"{error}, and {UNREADABLE_FOLDER}") from None
            is_self_hosted = not url.startswith(f"{DEFAULTS['TELEGRAM_API_URL']}/")
            if is_self_hosted and "404" in str(error):
                raise DownloadFailed(f"{error}. {SERVES_NO_FILES}") from None
            raise
