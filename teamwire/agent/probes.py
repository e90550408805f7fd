"""What a keeper finds when `check --live` sends it a file."""

from teamwire.core.errors import DownloadFailed
from teamwire.core.team import Team
from teamwire.platforms.registry import downloader_for
from teamwire.protocol.records import Received

PROBE_FILE = ("probe.txt", b"The operator is testing whether files arrive.\n")
FETCHED = "fetched"
NOT_FETCHED = "failed"


def try_probes_file(team: Team, probe: Received) -> tuple[str, str]:
    """The echo's status, and why the file did not arrive. Both are empty for a probe with none."""
    if not probe.body:
        return "", ""
    try:
        contents = [downloader_for(team).download(file) for file in probe.files]
    except DownloadFailed as error:
        return NOT_FETCHED, str(error)
    if contents != [PROBE_FILE[1]]:
        return NOT_FETCHED, "what arrived is not what was sent"
    return FETCHED, ""
