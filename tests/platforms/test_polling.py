"""What keeps a listener from reading may pass. Only what lasts stops it."""

import time

import pytest

from teamwire.core.errors import NotDelivered, Refused
from teamwire.core.team import Team
from teamwire.handoffs.posting import take_slots
from teamwire.listener.loop import persist
from teamwire.platforms.registry import poller_for
from tests.platforms.test_rate_limits import clocks, tell_person
from tests.support.teams import PERSON

__all__ = ["clocks"]

CONFLICT = (409, "Conflict: terminated by other getUpdates request")
BLOCKS = ["cloudflare", (403, "internal network error", {"code": 40333})]


def opened(team):
    poller = poller_for(Team(team.env, "pine"))
    poller.open()
    return poller


def hear_one(team, poller):
    """Poll as the listener does."""
    heard = []
    team.chat.say(PERSON, "hello")
    persist(lambda: poller.poll(heard.append))
    assert len(heard) == 1


def test_a_conflict_now_and_then_is_waited_out(team, clocks):
    poller = opened(team)
    for _ in range(10):
        team.chat.fail_next("getUpdates", CONFLICT, times=2)
        hear_one(team, poller)
        clocks.sleep(3600)
        hear_one(team, poller)


def test_a_rival_that_stays_stops_the_listener_though_some_polls_get_through(team, clocks):
    poller = opened(team)
    for _ in range(3):
        team.chat.fail_next("getUpdates", CONFLICT)
        hear_one(team, poller)
    team.chat.fail_next("getUpdates", CONFLICT)
    with pytest.raises(Refused, match="Another program.*steps back"):
        hear_one(team, poller)


def test_a_webhook_that_is_gone_again_is_waited_out(team, clocks):
    team.chat.fail_next("getUpdates", (409, "can't use getUpdates method while webhook is active"))
    hear_one(team, opened(team))


@pytest.mark.parametrize("block", BLOCKS)
def test_a_passing_block_by_cloudflare_is_waited_out(discord_team, clocks, block):
    poller = opened(discord_team)
    for _ in range(10):
        discord_team.chat.fail_next("list_messages", block)
        hear_one(discord_team, poller)


@pytest.mark.parametrize("block", BLOCKS)
def test_a_lasting_block_by_cloudflare_stops_the_listener(discord_team, clocks, block):
    poller = opened(discord_team)
    discord_team.chat.fail_next("list_messages", block, times=20)
    began = time.time()
    with pytest.raises(Refused, match="Cloudflare"):
        hear_one(discord_team, poller)
    assert time.time() - began > 600


@pytest.mark.parametrize(("scope", "may_post"), [("user", True), ("global", False)])
def test_a_limit_on_reading_holds_posts_only_if_it_is_global(discord_team, scope, may_post):
    poller = opened(discord_team)
    limit = (429, "Limited", {"retry_after": 600, "scope": scope})
    discord_team.chat.fail_next("list_messages", limit)
    with pytest.raises(NotDelivered, match="a wait of 600 s"):
        poller.poll(print)
    assert take_slots(poller.team, 1) == may_post
    if may_post:
        tell_person(discord_team, name=poller.team.me)
