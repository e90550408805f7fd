"""The platforms whose exports `report` reads, by the value of TEAM_PLATFORM.

They are apart from the registry of platforms, since no agent needs them.
"""

from teamwire.platforms.exports import ExportFormat
from teamwire.platforms.telegram.export import TelegramExport

FORMATS: dict[str, ExportFormat] = {
    "telegram": TelegramExport(),
}

FILE_NAMES = [known.file_name for known in FORMATS.values()]
HTML_FILE_NAMES = [name for known in FORMATS.values() for name in known.html_file_names]
HOW_TO_EXPORT = " ".join(known.how_to_export for known in FORMATS.values())


def format_of(text: str) -> ExportFormat:
    """The one that sees the most messages in this export."""
    return max(FORMATS.values(), key=lambda known: known.count_messages(text))
