"""A Reply to anything that Hermes posts for an answer or a report goes on with its task."""

import asyncio
from types import SimpleNamespace

import pytest

from teamwire.hermes import hooks, routing
from teamwire.hermes.adapter import _noting_for_replies
from teamwire.hermes.discord_gate import _noting_post
from teamwire.hermes.output import wrap_posting
from teamwire.hermes.run import Delivery, Run, current_run
from teamwire.hermes.telegram_gate import _noting_album
from teamwire.keeper.host import Conversation
from teamwire.platforms.registry import poster_for
from teamwire.protocol.records import Received
from tests.support.keepers import Keepers, finish


class Adapter:
    """It posts as oak, and tells of a post as Hermes's own do."""

    def __init__(self, team, monkeypatch):
        self.team, self.crew = team, Keepers(team, monkeypatch)
        self.chat = str(team.chat.group_id if team.topics else team.chat.channel_id)
        self.member = SimpleNamespace(keeper=self.crew.oak.keeper, has_gate=True, tasks_by_job={})
        wrap_posting(self, _noting_for_replies)

    def _post(self):
        if self.team.topics:
            self.team.post("oak", "icon.png", to="oak")
        else:
            route = f"channels/{self.chat}/messages"
            poster_for(self.member.keeper.team).call("POST", route, json={"content": "icon.png"})
        self.post = self.team.chat.messages[-1]
        return self.post.get("message_id") or self.post["id"]

    async def send_document(self, chat_id):
        ids = {"message_id": self._post(), "continuation_message_ids": ()}
        return SimpleNamespace(success=True, raw_response=None, **ids)

    async def send_multiple_images(self, chat_id):
        async def in_telegrams_library():
            return tuple(SimpleNamespace(chat_id=int(chat_id), id=self._post()) for _ in range(2))

        async def in_discords_library():
            return {"channel_id": chat_id, "id": self._post()}

        if self.team.topics:
            await _noting_album(in_telegrams_library)
        else:
            await _noting_post(in_discords_library)

    def task_of_reply(self):
        self.crew.say("make it dark", reply_to=self.post)
        return self.crew.oak.turn.task


@pytest.fixture(params=["team", "discord_team"])
def adapter(request, monkeypatch):
    return Adapter(request.getfixturevalue(request.param), monkeypatch)


@pytest.mark.parametrize(
    ("way", "is_here"),
    [("send_document", True), ("send_document", False), ("send_multiple_images", True)],
)
def test_a_reply_to_a_file_or_a_picture_is_a_follow_up(adapter, way, is_here):
    crew = adapter.crew
    crew.say("Draw an icon", to="oak")
    turn = crew.oak.turn
    finish(crew, crew.oak, "Here it is")

    async def answer():
        conversation = Conversation("", {"chat_id": adapter.chat})
        run = Run(adapter.member, None, conversation, turn.channel, 0, None)
        run.claim(SimpleNamespace(teamwire=Delivery(turn, Received())))
        current_run.set(run)
        await getattr(adapter, way)(chat_id=adapter.chat if is_here else "7")

    asyncio.run(answer())
    assert (adapter.task_of_reply() == turn.task) == is_here


def test_a_reply_to_a_cron_jobs_report_is_a_follow_up_of_that_run(adapter, monkeypatch):
    def deliver(job):
        asyncio.run(adapter.send_document(adapter.chat))

    def run_job(job_id):
        turn = hooks.begin_scheduled_turn(f"cron_{job_id}_20270102_070000", "").turn
        adapter.member.keeper.end_turn(turn)
        return turn.task

    monkeypatch.setattr(hooks, "scheduled_turns", {})
    for module in hooks, routing:
        monkeypatch.setattr(module, "member_of", lambda: adapter.member)
    task, _ = run_job("ab12"), run_job("cd34")
    routing._as_report(deliver, {"id": "ab12"})
    assert adapter.task_of_reply() == task
    finish(adapter.crew, adapter.crew.oak)
    routing._as_report(deliver, {"id": "ab12"})  # of a later run that never reached its model
    assert adapter.task_of_reply() != task
