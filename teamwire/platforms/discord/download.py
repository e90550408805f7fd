"""Fetching a file from Discord, whose messages hold each file's address."""

from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.platforms.discord.post import DiscordPoster
from teamwire.platforms.interface import Downloader


class DiscordDownloader(Downloader):
    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self.poster = DiscordPoster(team)

    def fetch(self, file: Record) -> tuple[bytes, object]:
        url = str(file.get("url", ""))
        return self.poster.http.download(url, self.poster.limits.largest_file), file.get("size")
