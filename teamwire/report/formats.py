"""The platforms whose exports `report` reads, by the value of TEAM_PLATFORM.

They are apart from the registry of platforms, since no agent needs them.
"""

from teamwire.report.discord import DiscordExport
from teamwire.report.exports import ExportFormat
from teamwire.report.telegram import TelegramExport

FORMATS: dict[str, ExportFormat] = {
    "telegram": TelegramExport(),
    "discord": DiscordExport(),
}

FILE_NAMES = [known.file_name for known in FORMATS.values()]
HOW_TO_EXPORT = " ".join(known.how_to_export for known in FORMATS.values())


def format_of(text: str) -> ExportFormat:
    """The one that sees the most messages in this export."""
    return max(FORMATS.values(), key=lambda known: known.count_messages(text))


def how_to_export(text: str) -> str:
    """Advice for the platform that this text comes from, or for all if that is unclear."""
    likeliest = format_of(text)
    return likeliest.how_to_export if likeliest.count_messages(text) else HOW_TO_EXPORT
