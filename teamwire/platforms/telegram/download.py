"""Fetching a file from Telegram, which gives an address for its id."""

from teamwire.core.errors import DownloadFailed, TeamError
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.platforms.interface import Downloader
from teamwire.platforms.telegram.post import TelegramPoster


class TelegramDownloader(Downloader):
    poster: TelegramPoster

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.poster = TelegramPoster(team)

    def address_of(self, file: Record) -> str:
        try:
            said = self.poster.call("getFile", json={"file_id": file["id"]}).fields
        except TeamError:
            raise DownloadFailed("the chat service did not answer") from None
        if not said.get("ok"):
            raise DownloadFailed(str(said.get("description", "no answer")))
        return self.poster.url(said["result"]["file_path"], "file/")
