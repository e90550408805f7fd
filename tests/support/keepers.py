"""Keepers for a `ScriptTeam`, stepped by hand on a clock that the test moves."""

import time

import send_to_agent
from teamwire.keeper.host import Conversation, Host
from teamwire.keeper.keeper import Keeper
from teamwire.testing.discord import FakeDiscord
from tests.support.teams import PERSON


class Agent(Host):
    """A host whose turn stays open until the test ends it."""

    def __init__(self, team, name):
        self.team, self.name = team, name
        self.heard, self.up, self.deaf = [], True, False
        self.can_stop, self.stopped = True, []
        self.background = set()  # the keys of requests that have work running behind them
        self.restart()

    def restart(self):
        self.turn, self.up = None, True
        self.keeper = Keeper(self.team.env, self, self.name)
        self.keeper.recover()

    def conversation_for(self, item):
        session = item.session or {"place": "topic"}
        return Conversation(session["place"], session)

    def is_idle(self, conversation):
        return self.turn is None

    def has_work_for(self, request_key):
        return request_key in self.background

    def stop_cancelled(self, is_cancelled):
        if self.turn and is_cancelled(self.turn) and self.can_stop:
            self.stopped.append(self.heard[-1].splitlines()[-1])
            self.finish("Killed.", failed=True)

    def start(self, turn, item, text):
        self.turn = turn
        self.heard.append(text)

    def receive(self, update, **options):
        return self.keeper.receive(self.keeper.guard.read(update), **options)

    def step(self):
        updates = self.team.chat.take_updates(self.team.bots[self.name])
        if self.up:
            for update in [] if self.deaf else updates:
                self.receive(update, queue_people=True)
            self.keeper.run_posts()
            self.keeper.run_board()
            self.keeper.post_cleaner.run_round()
            self.keeper.run_turns()

    def send(self, peer, text, **options):
        self.keeper.run_turns()  # renews the keeper's heartbeat, as its loop would
        return send_to_agent.send(self.keeper.team, peer, text, **options)

    def finish(self, answer="NO_REPLY", **outcome):
        turn, self.turn = self.turn, None
        self.keeper.end_turn(turn, answer, **outcome)


class Keepers:
    def __init__(self, team, monkeypatch, **settings):
        team.configure(**settings)
        self.team = team
        self.now = float(int(time.time()))  # limits count whole seconds, so each run begins on one
        monkeypatch.setattr(time, "time", self._time)
        self.agents = [Agent(team, name) for name in team.bots]
        self.oak, self.pine, self.elm = self.agents

    def _time(self):
        self.now += 0.001
        return self.now

    def settle(self):
        for agent in self.agents * 3:
            agent.step()

    def wait(self, seconds, step=10):
        for _ in range(0, seconds, step):
            self.now += step
            for agent in self.agents:
                agent.step()
        self.settle()

    def say(self, text, to=None, **options):
        team = self.team
        if isinstance(team.chat, FakeDiscord):  # this team shares one channel
            team.chat.say(PERSON, f"<@{team.bots[to].id}> {text}" if to else text, **options)
        else:
            team.chat.say(PERSON, text, topic=team.topics.get(to), **options)
        self.settle()

    def posts(self, words):
        texts = [
            message.get("text") or message.get("caption") or message["content"]
            for message in self.team.chat.messages
        ]
        return [text for text in texts if words in text]


def last_lines(agent):
    return [text.splitlines()[-1] for text in agent.heard]


def ask(crew, asker, peer, text, **options):
    request = asker.send(peer.name, text, kind=options.pop("kind", "ask"), **options)
    crew.settle()
    return request


def finish(crew, agent, answer="NO_REPLY", **outcome):
    agent.finish(answer, **outcome)
    crew.settle()
