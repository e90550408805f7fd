"""A file arrives whole and under its name, or the receiver is told why not."""

import io
import struct
import warnings
import zipfile

import pytest
import responses

from teamwire.core.errors import DownloadFailed
from teamwire.core.team import Team
from teamwire.platforms.registry import downloader_for, reader_for
from teamwire.protocol.envelope import pack_message, unpack_files
from teamwire.protocol.records import Received

CONTENT = b"0123456789"
ALTERED_NAMES = [
    ".gitignore",
    "__init__.py",
    "my notes.txt",
    "R&D (2).md",
    "отчёт.md",
    f"{'long' * 20}.txt",
    f"a.{'x' * 20}",
    "dot.",
]


@pytest.fixture(params=["team", "discord_team"])
def any_team(request):
    return request.getfixturevalue(request.param)


def hand_over(team, name="notes.txt"):
    """What pine's guard makes of a file from oak."""
    (team.folder / name).write_bytes(CONTENT)
    team.send("oak", "pine", "see this", attach=[str(team.folder / name)])
    (verdict,) = team.verdicts("pine")
    return verdict.item


def download(team, item):
    return downloader_for(Team(team.env, "pine")).download(item.files[0])


def failure_of_download(team, item):
    with pytest.raises(DownloadFailed) as caught:
        download(team, item)
    assert team.bots["pine"].token[-20:] not in str(caught.value)
    return str(caught.value)


def name_on_arrival(team, item):
    file = item.files[0]["name"], download(team, item)
    _, [(name, content)] = unpack_files(item.body, [file], 1000)
    assert content == CONTENT
    return name.rpartition("/")[2]


def test_a_name_that_a_platform_would_alter_survives(any_team):
    arrived = [name_on_arrival(any_team, hand_over(any_team, name)) for name in ALTERED_NAMES]
    assert arrived == ALTERED_NAMES


def test_a_plain_name_needs_no_zip(any_team):
    item = hand_over(any_team, "Report_v2-final.tar.gz")
    assert item.body == "file" and name_on_arrival(any_team, item) == "Report_v2-final.tar.gz"


def test_a_name_that_is_not_utf_8_is_sent_with_a_mark_in_its_place(team):
    limits = downloader_for(Team(team.env, "oak")).poster.limits
    packed = pack_message("hi", [("caf\udce9.txt", CONTENT), ("b", CONTENT)], limits)
    assert unpack_files("zip", [packed.upload], 1000)[1][0] == ("1/caf?.txt", CONTENT)


def test_discords_title_gives_back_the_name_of_a_persons_file(discord_team):
    message = discord_team.chat.say(42, "see this")
    message["attachments"] = [{"filename": "8f2c.md", "title": "отчёт", "url": "u"}]
    assert reader_for(Team(discord_team.env, "pine")).read(message).files[0]["name"] == "отчёт.md"


def test_a_download_that_is_cut_short_fails(any_team):
    item = hand_over(any_team)
    any_team.chat.fail_next("download", "cut_short")
    assert "5 of its 10 bytes" in failure_of_download(any_team, item)
    assert download(any_team, item) == CONTENT


def test_a_local_bot_api_servers_file_is_read_from_its_disk(team):
    team.chat.self_host(local_folder=team.folder / "server")
    assert download(team, hand_over(team)) == CONTENT


def test_a_self_hosted_server_that_serves_no_files_is_explained(team):
    team.chat.self_host()
    assert "--local" in failure_of_download(team, hand_over(team))


def answer_get_file(team, **result):
    url = f"{team.chat.url}/bot{team.bots['pine'].token}/getFile"
    responses.post(url, json={"ok": True, "result": result})
    return Received(files=[{"id": "1"}])


@responses.activate
def test_a_local_servers_folder_that_is_elsewhere_is_explained(team):
    path = team.folder / "elsewhere" / team.bots["pine"].token / "documents/file_0"
    assert "--dir" in failure_of_download(team, answer_get_file(team, file_path=str(path)))


@responses.activate
@pytest.mark.parametrize("path", ["agents.env", "{token}/../agents.env"])
def test_a_server_cannot_name_a_file_outside_the_bots_folder(team, path):
    token = team.bots["pine"].token
    (team.folder / token).mkdir()
    item = answer_get_file(team, file_path=f"{team.folder}/{path.format(token=token)}")
    assert "cannot read" in failure_of_download(team, item)


@responses.activate
def test_an_answer_with_no_path_is_a_failed_download(team):
    assert "no address" in failure_of_download(team, answer_get_file(team))


def zip_of(*members):
    bundle = io.BytesIO()
    with (
        warnings.catch_warnings(action="ignore"),  # of a name that is used twice
        zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, content in members:
            archive.writestr(name, content)
    return bundle.getvalue()


def test_a_zip_cannot_multiply_a_file_by_repeating_its_name():
    bundle = zip_of(("message.txt", "hi"), *[("a", "")] * 50, ("a", "x" * 900))
    _, files = unpack_files("zip", [("message.zip", bundle)], 1000)
    assert sum(len(content) for _, content in files) == 900


def test_a_zip_with_any_byte_spoiled_unpacks_or_is_called_damaged():
    bundle = zip_of(("message.txt", "hi"), ("1/é", "x" * 90))
    failures = 0
    for index in range(len(bundle)):
        spoiled = bundle[:index] + struct.pack("B", bundle[index] ^ 0xFF) + bundle[index + 1 :]
        try:
            unpack_files("zip", [("message.zip", spoiled)], 1000)
        except DownloadFailed:
            failures += 1
    assert failures > 50


@pytest.mark.parametrize("body", ["text", "zip", "file"])
def test_a_message_that_came_without_its_file_is_a_failed_download(body):
    with pytest.raises(DownloadFailed, match="without its file"):
        unpack_files(body, [], 1000)
