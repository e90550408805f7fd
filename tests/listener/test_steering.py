"""What a person can do to a listener's work from the chat, with several turns at once."""

import threading

import pytest

from teamwire.core.team import Team
from teamwire.listener import loop
from teamwire.listener.program import Outcome, Program
from teamwire.protocol.people import post_key
from teamwire.protocol.records import Kind, Received
from teamwire.testing.discord import FakeDiscord
from teamwire.testing.telegram import FakeTelegram
from tests.listener.test_acp import hanging, sending, wait_until_gone
from tests.listener.test_loop import is_running
from tests.listener.test_openclaw import FEW_PLUGINS, STAND_IN, choose_model, processes_in
from tests.support import real_hosts
from tests.support.hermes import wait_until
from tests.support.standins.model import FakeModel, ToolCall
from tests.support.teams import PERSON


class Echo(Program):
    """Says its words back. On "hang" it first waits for `go`, on "ask" for the person."""

    name = "Echo"

    def __init__(self, team):
        super().__init__(team, 0)
        self.heard, self.stops = [], []
        self.go = threading.Event()

    def run(self, prompt):
        self.heard.append(prompt.text)
        reply = prompt.ask_permission("rm") if prompt.text.split()[-1:] == ["ask"] else ""
        while "hang" in prompt.text and not (prompt.must_stop() or self.go.wait(0.01)):
            pass
        if prompt.must_stop():
            self.stops.append(prompt.text)
            return self.stopped(prompt)
        words = " ".join(f"{prompt.text} {reply} in {prompt.conversation}".split())
        return Outcome(words, failed="fail" in prompt.text)

    def stop(self):
        pass


class Listeners:
    """In this process, and stepped by hand, so that no message overtakes a post's record."""

    def __init__(self):
        self.running = {}

    def start(self, team, name="pine"):
        self.stop(name)
        self.team = team
        agent = Team(team.env, name)
        listener = self.running[name] = loop.Listener(agent, Echo(agent), bare=True)
        listener.keeper.recover()
        listener._has_caught_up = True
        return listener.program

    def stop(self, name):
        if listener := self.running.pop(name, None):
            listener._stopping = True
            for prompt in list(listener._running.values()):
                prompt.withdrawn.set()
            wait_until(lambda: not listener._running, what="its turns to end")

    def step(self):
        for name, listener in self.running.items():
            for update in self.team.chat.take_updates(self.team.bots[name]):
                listener._receive(update)
            listener.keeper.run_board()
            listener.keeper.run_turns()
            listener.keeper.run_posts()

    def until(self, condition):
        return wait_until(lambda: self.step() or condition(), 60)

    def post(self, words):
        return self.until(lambda: posts_with(self.team, words))[-1]


@pytest.fixture
def listeners(monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BEFORE_TYPING", 0.05)
    made = Listeners()
    yield made
    for name in list(made.running):
        made.stop(name)


def text_of(post):
    return post.get("text") or post.get("content", "")


def posts_with(team, words):
    """By anybody."""
    return [post for post in team.chat.messages if words in text_of(post)]


def post_of(team, words):
    return wait_until(lambda: posts_with(team, words), what=words)[0]


def say(team, text, **options):
    """To pine, unless it is a Reply."""
    if options:
        return team.chat.say(PERSON, text, **options)
    if team.topics:
        return team.chat.say(PERSON, text, team.topics["pine"])
    return team.chat.say(PERSON, f"<@{team.bots['pine'].id}> {text}")


def signs_of_typing(team):
    return [params for _, method, params in team.chat.calls if "typing" in f"{method}{params}"]


@pytest.mark.parametrize("fixture", ["team", "discord_team"])
def test_a_hung_turn_shows_typing_until_it_is_stopped(request, fixture, listeners):
    team = request.getfixturevalue(fixture)
    pine = listeners.start(team)
    say(team, "hang")
    [sign, *_] = listeners.until(lambda: pine.heard and signs_of_typing(team))
    assert sign.get("message_thread_id") == team.topics.get("pine")
    assert not (team.folder / "teamwire-state/pine/posts").exists()
    team.chat.say(77, "/stop", team.topics.get("pine"))
    say(team, "/stop please")
    listeners.post("Stopped.")
    listeners.until(lambda: pine.stops)
    say(team, "/stop")
    listeners.post("nothing to stop")
    say(team, "hello")
    listeners.post("hello in task-")
    assert "stop" not in str(pine.heard) and len(team.chat.messages) == 8


def test_where_agents_share_a_channel_a_bare_stop_stops_only_one(discord_team, listeners):
    team = discord_team
    pine, elm = (listeners.start(team, name) for name in ("pine", "elm"))
    request = team.send("oak", "elm", "Test it, and hang.", turn_id="new")
    say(team, "Build it, and hang.")
    listeners.until(lambda: pine.heard and elm.heard)
    team.chat.say(PERSON, "/stop")
    listeners.until(lambda: pine.stops)
    listeners.post(f"Test it, and hang. /stop_{request['task']}")
    assert not elm.stops
    team.chat.say(PERSON, f"/stop_{request['task']}")
    listeners.until(lambda: elm.stops)


def test_the_stop_that_a_worker_offers_works_in_the_peoples_topic(team, listeners):
    topic = team.chat.create_topic("Tasks")
    team.configure(TEAM_HUB="oak", TEAM_TOPIC_ID=topic)
    pine = listeners.start(team)
    request = team.send("oak", "pine", "hang", turn_id="new")
    listeners.until(lambda: pine.heard)
    team.chat.say(PERSON, "/stop", topic)
    listeners.step()
    assert not posts_with(team, "Stopped."), "that one is the hub's"
    team.chat.say(PERSON, f"/stop_{request['task']}", topic)
    listeners.until(lambda: pine.stops)


def test_a_stop_that_names_another_task_or_bot_stops_nothing(team, listeners):
    pine = listeners.start(team)
    order = say(team, "hang")
    listeners.until(lambda: pine.heard)
    say(team, "/stop@elm_bot")
    say(team, "/stop@music_bot")
    say(team, "/stop@music_bot", reply_to=order)
    say(team, "/stop 0123abc")
    listeners.step()
    assert not posts_with(team, "Stopped.")
    listeners.post("nothing to stop in task 0123abc")
    say(team, "/stop@pine_bot")
    listeners.until(lambda: pine.stops and not listeners.running["pine"]._running)
    say(team, "next")
    listeners.post("next in")
    assert pine.heard == ["hang", "next"]


@pytest.mark.parametrize("fixture", ["team", "discord_team"])
def test_a_stop_in_reply_to_word_of_a_wait_ends_that_wait(request, fixture, listeners):
    team = request.getfixturevalue(fixture)
    listeners.start(team)
    say(team, "ask")
    listeners.post("May I do this?")
    say(team, "next")
    say(team, "/stop", reply_to=listeners.post("I am waiting for your permission"))
    listeners.post("Stopped.")
    journal = listeners.running["pine"].keeper.journal
    assert [item.text for item in journal.still_wanted(journal.owed())] != ["ask"]
    listeners.post("next in")


def test_a_stop_and_a_new_session_hold_through_a_restart(team, listeners):
    private = {"private_to": team.bots["pine"]}
    pine = listeners.start(team)
    say(team, "one", **private)
    assert text_of(listeners.post("one in")) == f"one in private-{PERSON}"
    say(team, "/new two", **private)
    fresh = text_of(listeners.post("two in")).split()[-1]
    assert fresh.startswith(f"private-{PERSON}-")
    say(team, "hang", **private)
    listeners.until(lambda: "hang" in pine.heard)
    say(team, "/stop", **private)
    say(team, "three", **private)
    pine = listeners.start(team)
    listeners.post(f"three in {fresh}")
    assert pine.heard == ["three"]


@pytest.mark.parametrize("fixture", ["team", "discord_team"])
def test_a_reply_goes_on_in_its_session_until_that_is_begun_afresh(request, fixture, listeners):
    team = request.getfixturevalue(fixture)
    listeners.start(team)
    say(team, "one")
    answer = listeners.post("one in")
    session = text_of(answer).split()[-1]
    say(team, "fail", reply_to=answer)
    failure = text_of(listeners.post("for a fresh session"))
    assert f"fail in {session}\n" in failure
    say(team, failure.split("send ")[1].split()[0])
    listeners.post("begins a fresh session")
    say(team, "two", reply_to=answer)
    assert f"two in {session}-" in text_of(listeners.post("two in"))


def test_a_yes_that_comes_again_after_a_kill_is_no_task(team, listeners):
    listeners.start(team)
    say(team, "ask")
    listeners.post("May I do this?")
    yes = say(team, "yes")
    listeners.post("ask yes in")
    pine = listeners.start(team)
    listeners.running["pine"]._receive({"update_id": 1, "message": yes})
    say(team, "next")
    listeners.post("next in")
    assert "yes" not in pine.heard


@pytest.mark.parametrize("fixture", ["team", "discord_team"])
def test_a_yes_may_open_with_the_askers_name_and_no_others(request, fixture, listeners):
    team = request.getfixturevalue(fixture)
    listeners.start(team)
    for count, name in enumerate(["pine", "elm"], 1):
        bot = team.bots[name]
        mention = f"@{bot.username}" if team.topics else f"<@{bot.id}>"
        say(team, f"{name} ask")
        listeners.until(lambda count=count: len(posts_with(team, "May I do this?")) == count)
        say(team, f"{mention} yes", reply_to=posts_with(team, "May I do this?")[-1])
        listeners.until(lambda count=count: len(posts_with(team, "in task-")) == count)
    own, other = map(text_of, posts_with(team, "in task-"))
    assert "pine ask yes in" in own and "The person refused" in other


def test_the_words_of_a_refusal_reach_a_program_that_goes_on_by_itself(team, listeners):
    pine = listeners.start(team)
    for reply in "no", "No, move it to old/.":
        asked = len(posts_with(team, "May I do this?"))
        say(team, "ask")
        listeners.until(lambda asked=asked: posts_with(team, "May I do this?")[asked:])
        say(team, reply, reply_to=posts_with(team, "May I do this?")[-1])
        listeners.until(lambda asked=asked: posts_with(team, "in task-")[asked:])
    assert pine.heard[:2] == ["ask", "ask"] and "move it to old/" in pine.heard[-1]


def test_a_private_task_that_began_under_hermes_stays_private(team, listeners):
    listeners.start(team)
    session = {"chat_id": str(PERSON), "chat_type": "dm"}
    answer = Received(kind=Kind.RESULT, task="0123abcd", origin_chat=str(PERSON), session=session)
    conversation = listeners.running["pine"].conversation_for(answer)
    assert conversation.name == f"private-{PERSON}"
    assert conversation.session["private"] == str(PERSON)


def test_a_turn_runs_again_with_a_correction_before_its_request_closes(team, listeners):
    pine = listeners.start(team)
    team.send("oak", "pine", "Make it 64, and hang.", turn_id="new")
    listeners.until(lambda: pine.heard)
    say(team, "No, 128.", reply_to=post_of(team, "Make it 64"))
    listeners.post("Got it")
    pine.go.set()
    [result] = listeners.until(lambda: team.wakes("oak"))
    assert "Make it 64" in result and result.count("No, 128.") == 2, "answered, and quoted"


@pytest.mark.parametrize(("chat", "way"), [(FakeTelegram, "none"), (FakeDiscord, "resume")])
@pytest.mark.slow
def test_an_acp_agent_keeps_two_turns_and_their_sessions_apart(sdk_team, agent, chat, way):
    team = sdk_team(way, chat=chat, PINE_PARALLEL=2)
    team.up()
    hung = team.ask("Hang.\n>> hang")
    pids = hanging(agent)
    asks = sending(peer="oak", text="Which colour?", kind="ask")
    shed = team.ask(f"Paint the shed.\n>> run make\n{asks}")
    place = post_of(team, "make\n\nAnswer yes")
    say(team, "Are you there?\n>> say Here.")
    post_of(team, f"/stop_{shed['task']}")
    team.chat.say(PERSON, "Yes", place.get("message_thread_id") or place["channel_id"])
    question = team.hear()
    assert question.item.task == shed["task"] and "Which colour?" in question.text
    wait_until(lambda: team.posts("Here."), what="the turn that waited")

    assert all(map(is_running, pids))
    say(team, f"/stop {hung['task']}")
    assert team.hear().item.id == hung["id"]
    wait_until_gone(pids[1:])
    team.send("oak", "pine", "Green.\n>> run paint", request_id=question.item.id)
    permission = post_of(team, "paint\n\nAnswer yes")
    team.send("oak", "pine", "No, red.\n>> recall", kind="amend", request_id=shed["id"])
    wait_until(lambda: len(list(team.state.glob("inbox/request.*"))) == 2, what="the correction")
    say(team, "yes", reply_to=permission)
    result = team.hear()
    assert result.item.id == shed["id"] and "Hang." not in result.text
    assert all(words in result.text for words in ("Paint the shed.", "Green.", "No, red."))


@pytest.mark.parametrize(
    ("host", "command"),
    [
        pytest.param("openclaw", STAND_IN, id="fake"),
        *(
            pytest.param(name, (), marks=pytest.mark.hosts(name), id=name)
            for name in ("codex", "opencode", "openclaw")
        ),
    ],
)
@pytest.mark.slow
def test_of_two_turns_one_is_stopped_and_one_corrected_and_followed_up(hosted, host, command):
    team = hosted(host, command, PINE_PARALLEL=2, TEAM_RATE="off")
    go = team.folder / "go"
    early_answers = []

    def script(call):
        history = str(call.messages)
        job = "shed" if "Paint the shed" in history else "fence"
        if not call.tools:
            return "A title"
        if "What colour" in history:
            return f"The {job} is **{'green' if 'Green, please' in history else 'unknown'}**."
        if "Green, please" in history:
            return f"Painted the {job} green."
        if go.exists():
            early_answers.append(job)
            return "Painted it pink."
        wait = f"sh -c 'touch {team.folder}/{job}; until [ -e {go} ]; do sleep 1; done; sleep 3'"
        is_openclaw = host == "openclaw"
        return ToolCall("exec", {"command": wait}) if is_openclaw else real_hosts.shell(host, wait)

    with FakeModel(script) as model:
        if host == "openclaw":
            choose_model(team, model.url, plugins=FEW_PLUGINS)
            team.environment["OPENCLAW_OFFLINE"] = "1"
        else:
            team.environment |= real_hosts.configure(host, team.user, model, "pine")
        team.up()
        topic = team.topics["pine"]
        shed, fence = team.ask("Paint the shed."), team.ask("Mend the fence.")
        questions = [team.post_with(f"/{job}; until") for job in ("shed", "fence")]
        team.chat.say(PERSON, "yes", topic)
        team.post_with("Send that again as a Reply")
        for question, job in zip(questions, ("shed", "fence"), strict=True):
            assert not (team.folder / job).exists()
            team.chat.say(PERSON, "always", reply_to=question)
            wait_until((team.folder / job).exists, 120, "the command")

        team.chat.say(PERSON, "/stop", topic)
        assert f"/stop_{shed['task']}" in team.post_with(f"/stop_{fence['task']}")["text"]
        team.chat.say(PERSON, f"/stop_{fence['task']}@{team.bots['pine'].username}", topic)
        stopped = team.hear()
        assert stopped.item.id == fence["id"] and "A person stopped this" in stopped.text
        wait_until(lambda: not processes_in(team.folder, "/fence;"), what="the command's end")
        assert processes_in(team.folder, "/shed;")

        team.chat.say(PERSON, "Green, please.", reply_to=post_of(team, "Paint the shed."))
        request = team.state / f"inbox/{shed['key']}.json"
        wait_until(lambda: "Green, please" in request.read_text(), what="the turn to take it")
        go.touch()
        assert "Painted the shed green." in team.hear().text and not early_answers

        team.chat.say(PERSON, "Now the fence. Green, please.", topic)
        report = team.post_with("Painted the fence green.")
        known = post_key(str(team.chat.group_id), str(report["message_id"]))
        wait_until((team.state / f"replies/{known}.json").exists, what="the report's record")
        team.chat.say(PERSON, "What colour is it?", reply_to=report)
        answer = team.post_with("The fence is green.")
        assert [entity["type"] for entity in answer["entities"]] == ["bold"]
    assert not any("/stop" in str(call.messages) for call in model.calls)
