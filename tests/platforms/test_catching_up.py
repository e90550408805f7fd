"""Nothing old is run as new, and nothing that was sent while an agent was down is missed."""

import os
import time

import pytest

from teamwire.core.team import Team
from teamwire.listener.loop import persist
from teamwire.platforms.discord import poll
from teamwire.platforms.registry import poller_for
from teamwire.testing.discord import FakeDiscord, Permission
from tests.platforms.test_rate_limits import clocks
from tests.support.keepers import Keepers, ask, finish, last_lines
from tests.support.teams import PERSON, ScriptTeam

__all__ = ["clocks"]

HOUR = 3600


@pytest.fixture
def server(tmp_path, clocks):
    """Makes a team of this size on Discord, each with a thread, on a clock that the test moves."""
    with FakeDiscord(clock=lambda: clocks.wall) as chat:

        def make(size=3):
            names = ["oak", "pine", "elm", *(f"tree{number}" for number in range(size - 3))]
            team = ScriptTeam(tmp_path, chat, names)
            team.topics = {name: chat.create_thread(name) for name in names}
            team.configure(**{f"{name.upper()}_TOPIC_ID": team.topics[name] for name in names})
            return team

        yield make


def started(team):
    """pine's poller, and what it has caught up on."""
    poller, heard = poller_for(Team(team.env, "pine")), []
    persist(poller.open)
    persist(lambda: poller.catch_up(heard.append))
    return poller, heard


def polled(poller):
    heard = []
    poller.poll(heard.append)
    return texts(heard)


def texts(heard):
    return [raw["content"] if "content" in raw else raw["message"]["text"] for raw in heard]


def store_of(team):
    return Team(team.env, "pine").store


def stamp(path, clocks):
    os.utime(path, (clocks.wall, clocks.wall))
    clocks.sleep(1)


# --- Where reading begins ---


def test_a_history_that_is_allowed_late_is_not_run_from_its_beginning(server, caplog):
    team = server()
    team.chat.say(PERSON, "an old order", team.topics["pine"])
    team.bots["pine"].permissions &= ~Permission.READ_MESSAGE_HISTORY
    poller, _ = started(team)
    assert "Read Message History" in caplog.text
    team.chat.say(PERSON, "a new order", team.topics["pine"])
    team.bots["pine"].permissions |= Permission.READ_MESSAGE_HISTORY
    assert polled(poller) == ["a new order"]


def test_nor_is_one_that_the_first_release_found_empty(server, clocks):
    team = server()
    team.chat.say(PERSON, "an old order")
    clocks.sleep(HOUR)
    store_of(team).save("", {"key": "listener", "read_to": {team.chat.channel_id: "0"}})
    stamp(store_of(team).path("", "listener"), clocks)
    team.chat.say(PERSON, "a new order")
    assert texts(started(team)[1]) == ["a new order"]


def test_a_new_thread_is_read_from_when_it_became_the_agents(server, clocks):
    team = server()
    thread = team.chat.create_thread("another")
    started(team)
    clocks.sleep(HOUR)
    team.chat.say(PERSON, "said to nobody", thread)
    clocks.sleep(HOUR)
    team.configure(PINE_TOPIC_ID=thread)
    stamp(team.env, clocks)
    team.chat.say(PERSON, "said to pine", thread)
    assert texts(started(team)[1]) == ["said to pine"]
    assert team.topics["pine"] not in store_of(team).load("", "listener")["read_to"]


def test_a_new_bot_reads_on_where_the_old_one_stopped(server):
    team = server()
    poller, _ = started(team)
    team.chat.say(PERSON, "done before", team.topics["pine"])
    polled(poller)
    team.chat.say(PERSON, "/team pause")
    team.configure(PINE_BOT_TOKEN=team.chat.add_bot("pine2").token)
    assert texts(started(team)[1]) == ["/team pause"]


def test_a_gateway_and_a_listener_read_on_from_each_other(server):
    team = server()
    started(team)
    poll.note_heard(store_of(team), int(team.chat.say(PERSON, "for Hermes")["id"]))
    last = team.chat.say(PERSON, "for the listener", team.topics["pine"])
    assert texts(started(team)[1]) == ["for the listener"]
    assert poll.last_heard(store_of(team)) == int(last["id"])


def test_another_programs_list_of_updates_does_not_make_it_deaf(team):
    team.bots["pine"].allowed_updates = ["callback_query"]
    poller, _ = started(team)
    team.chat.say(PERSON, "hello")
    assert polled(poller) == ["hello"]


# --- The backlog ---


def test_a_request_that_was_edited_meanwhile_wakes_once_with_its_last_wording(server):
    team = server()
    started(team)
    request = team.chat.say(PERSON, "bild it", team.topics["pine"])
    team.chat.edit(request, "build it")
    poller, [raw] = started(team)
    assert team.guard("pine").check(raw).text.endswith("build it")
    team.chat.edit(request, "build it now")
    assert polled(poller) == []


def test_a_long_backlog_on_discord_is_read_whole_and_in_order(server):
    team = server()
    started(team)
    said = [f"remark {number}" for number in range(250)] + ["/team pause"]
    for text in said:
        team.chat.say(PERSON, text, team.topics["oak"])
    team.chat.say(PERSON, "/team resume")
    assert texts(started(team)[1]) == [*said, "/team resume"]


def test_a_long_backlog_on_telegram_is_read_whole(team):
    for number in range(2100):
        team.chat.say(PERSON, f"remark {number}")
    team.chat.say(PERSON, "/team pause")
    assert texts(started(team)[1])[-1] == "/team pause"


def test_a_thread_that_fails_for_a_moment_is_waited_for(server, monkeypatch):
    team = server()
    started(team)
    team.chat.say(PERSON, "/team pause", team.topics["elm"])
    list_messages = team.chat._list_messages

    def fail_at_elms_thread(call):
        if call.params["channel_id"] == team.topics["oak"]:  # which is read just before
            team.chat.fail_next("list_messages", (502, "Bad Gateway"))
            monkeypatch.setattr(team.chat, "_list_messages", list_messages)
        return list_messages(call)

    monkeypatch.setattr(team.chat, "_list_messages", fail_at_elms_thread)
    assert texts(started(team)[1]) == ["/team pause"]


@pytest.fixture(params=["team", "discord_team"])
def any_crew(request, monkeypatch):
    return Keepers(request.getfixturevalue(request.param), monkeypatch)


def come_back_to(crew, *said):
    """The whole team was down. oak reads what was said meanwhile, and the others stay away."""
    for agent in crew.agents:
        agent.step = lambda: None
    for text in said:
        crew.say(text, to="oak")
    del crew.oak.step
    crew.oak.restart()
    crew.wait(10, step=1)


def test_a_cancel_that_names_no_task_comes_before_the_turn(any_crew):
    come_back_to(any_crew, "Drop the tables", "/team cancel")
    assert any_crew.oak.heard == []


def test_it_spares_what_was_said_after_it(any_crew):
    crew = any_crew
    crew.say("Make the page", to="oak")
    ask(crew, crew.oak, crew.pine, "Design it")
    finish(crew, crew.oak)
    come_back_to(crew, "/team cancel", "Make a poster")
    assert last_lines(crew.oak)[-1].endswith("Make a poster") and crew.oak.turn
    assert crew.oak.keeper.journal.awaited() == []


# --- A large team ---


def reads_in(team, action):
    team.chat.calls.clear()
    began = time.monotonic()
    result = action()
    return len(team.chat.calls), time.monotonic() - began, result


def test_a_team_of_fifty_stays_within_discords_limits(server):
    team = server(50)
    reads, seconds, (poller, _) = reads_in(team, lambda: started(team))
    assert reads / seconds < 25
    polled(poller)
    assert reads_in(team, lambda: polled(poller))[0] == 4

    for name, thread in team.topics.items():
        team.chat.say(PERSON, name, thread)
    reads, seconds, heard = reads_in(team, lambda: polled(poller))
    assert heard == list(team.topics) and reads / seconds < 25


def test_a_large_team_hears_plain_channels_at_once_and_archived_threads_in_turn(server):
    team = server(10)
    channel = team.chat.create_channel("elm")
    team.configure(ELM_TOPIC_ID=channel)
    poller, _ = started(team)
    polled(poller)
    team.chat.say(PERSON, "in a channel", channel)
    team.chat.say(PERSON, "archived", team.topics["tree6"])
    team.chat.archive_thread(team.topics["tree6"])
    assert polled(poller) == ["in a channel"]
    assert [text for _ in range(9) for text in polled(poller)] == ["archived"]


def test_a_thread_that_is_forbidden_is_seldom_asked_for(server):
    team = server()
    team.configure(ELM_TOPIC_ID=(private := team.chat.create_thread("elm", private=True)))
    poller, _ = started(team)
    for _ in range(30):
        polled(poller)
    assert sum(params.get("channel_id") == private for _, _, params in team.chat.calls) == 1
