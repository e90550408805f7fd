"""Each way in which a turn can end, and what the chat and the asker then get, on real Hermes."""

import re
import threading
import time

from teamwire.core.team import Team
from teamwire.core.text import digest
from teamwire.handoffs.guard import Guard
from tests.e2e.gateway.test_faults import (
    PAIR,
    endless_command,
    results_of,
    send_by_hand,
    wait_for_death,
    wait_for_pid,
)
from tests.e2e.gateway.test_team import steps, terminal, tool
from tests.support.hermes import HERMES_MARKS, merge_config, wait_until
from tests.support.standins.model import HttpError, ToolCall
from tests.support.teams import PERSON

pytestmark = HERMES_MARKS

REPORT = "Import finished, 4 left out."


class Pine:
    """One gateway for all the cases, each of which sets its own `script`."""

    def __init__(self, hermes_team):
        self.script = None
        settings = {"TEAM_REPEAT_SECONDS": 4, "TEAM_POSTS_PER_MINUTE": 99, "flood_limit": 99}
        self.team = hermes_team(lambda call: self.script(call), PAIR, **settings)
        # Read only at the start. Telegram's own switch keeps it off until the last case.
        for home in self.team.folder / ".hermes", self.team.homes["pine"]:
            merge_config(home, {"streaming": {"enabled": True}})
        self.team.start("pine")

    def ask(self, job, script):
        """Send a request, and return a function that waits for its result."""
        self.script = script
        earlier = len(results_of(self.team, "pine"))
        send_by_hand(self.team, "oak", "pine", job)
        return lambda: wait_until(lambda: results_of(self.team, "pine")[earlier:], what=job)[0]

    def hear(self, words, *answer):
        """A person's turn, until the keeper has seen it end."""
        self.script = lambda call: steps(call, *answer)
        self.team.say(words, to="pine")
        self.wait_for_turn(words)
        wait_until(lambda: not self.team.running_turns("pine"), what="the turn's end")

    def wait_for_turn(self, words):
        wait_until(lambda: words in "".join(self.team.turns("pine")[-1:]), what=words)

    def chat(self):
        """What it has posted for people, but for notices, without Telegram's escapes."""
        posts = [post.replace("\\", "") for post in self.team.posts("pine")]
        return [post for post in posts if not re.search("REF: |Team status|^🔔", post)]


def test_every_ending_reaches_whom_it_should_and_no_token_is_shown(hermes_team):
    pine = Pine(hermes_team)
    a_result_is_posted_once_and_remembered(pine)
    only_a_bare_token_is_silence(pine)
    a_warning_from_hermes_uncovers_no_token(pine)
    a_background_process_reports_to_the_asker(pine)
    slips_end_well(pine)
    a_stopped_turn_is_final(pine)
    a_cancel_ends_all_that_a_turn_began_and_spares_the_queue(pine)
    a_dead_or_empty_turn_is_a_failure(pine)
    a_streamed_answer_shows_no_token(pine)
    shown = [str(fields.get("text")) for _, _, fields in pine.team.chat.calls]
    for token in "NO_RE", "HEARTBEAT", "(no response)", "(empty)":
        assert not [text for text in shown if token in text.replace("\\", "")]
    requests = set(re.findall(r"REF: request (\w+)", "".join(pine.team.posts("pine"))))
    assert len(requests) == 2 and len(results_of(pine.team, "pine")) == 8


def a_result_is_posted_once_and_remembered(pine):
    go_on = threading.Event()

    def script(call):
        assert go_on.wait(120)
        return "There are 42." if "count the trees" in call.last_user else "NO_REPLY"

    result = pine.ask("count the trees", script)
    pine.wait_for_turn("count the trees")
    pine.team.say("said in mid-turn", to="pine")
    pine.team.say("/team status", to="pine")  # answered only after the first was taken in
    pine.team.wait_for_post("pine", "Team status")
    go_on.set()
    assert result().endswith("CONTENT:\nThere are 42.")
    pine.wait_for_turn("said in mid-turn")
    assert {"role": "assistant", "content": "There are 42."} in pine.team.model.calls[-1].messages


def only_a_bare_token_is_silence(pine):
    result = pine.ask("import it", lambda call: f"{REPORT}\n\nNO_REPLY")
    assert result().endswith(f"CONTENT:\n{REPORT}")
    for number, token in enumerate(["NO_REPLY", "HEARTBEAT_OK", "(no response)"]):
        pine.hear(f"remark {number}", token)
    pine.hear("how did it go?", f"{REPORT}\n\nNO_REPLY")
    pine.hear("what did Initech say?", "No reply.")
    wait_until(lambda: "No reply." in str(pine.chat()), 30, "the words that are no token")
    assert [post.rstrip("\u2060") for post in pine.chat()] == [REPORT, "No reply."]


def a_warning_from_hermes_uncovers_no_token(pine):
    in_a_file = pine.team.env / "notes.txt"
    write = ToolCall("write_file", {"path": str(in_a_file), "content": "notes"})
    pine.hear("write it down", write, "Written.\n\nNO_REPLY")
    assert "mutation" in pine.team.wait_for_post("pine", "Written")
    earlier = len(pine.chat())
    pine.hear("write it again", write, "NO_REPLY")
    assert "mutation" in wait_until(lambda: pine.chat()[earlier:], 30, "the warning")[0]


def a_background_process_reports_to_the_asker(pine):
    def script(call):
        if "Background process" in call.last_user:
            return steps(call, tool("oak", "The build is green."), "NO_REPLY")
        job = terminal("sleep 1", background=True, notify_on_complete=True)
        return steps(call, job, "NO_REPLY")

    assert pine.ask("build it", script)().endswith("The build is green.")
    wait_until(lambda: pine.team.model.calls[-1].answer == "NO_REPLY")


def slips_end_well(pine):
    team = pine.team
    page = team.folder / "page.html"
    page.write_text("<h1>")

    def promises_first(call):
        is_reminded = "only says what you will do" in call.last_user
        return f"Built.\nMEDIA:{page}" if is_reminded else "I'll start on that now."

    assert pine.ask("make a page", promises_first)().endswith("CONTENT:\nBuilt.")
    (upload,) = [post["document"] for post in team.chat.messages if "document" in post]
    assert team.chat.file_bytes(upload["file_id"]) == b"<h1>"

    early = tool("oak", "Half is done."), terminal("true"), "All is done."
    pine.ask("make two pages", lambda call: steps(call, *early))()
    assert "reply no" in team.wait_for_post("pine", "All is done.")

    def hands_over_in_words(call):
        if "speaks to oak" not in call.last_user:
            return "@oak please plan it"
        return steps(call, tool("oak", "", kind="forward"), "NO_REPLY")

    pine.script = hands_over_in_words
    team.say("plan a  *site*", to="pine")
    assert team.wait_for_post("pine", "CONTENT:\nplan a").endswith("plan a  *site*")
    wait_until(lambda: not team.running_turns("pine"), what="the turn's end")
    team.operate("cancel", "--all")  # oak is down, and would be missed in the chat
    wait_until(lambda: "Cancelled: plan" in str(pine.chat()), what="the cancel")


def a_stopped_turn_is_final(pine):
    stopped = threading.Event()

    def script(call):
        assert stopped.wait(120)
        return "never heard"

    result = pine.ask("slow job", script)
    pine.wait_for_turn("slow job")
    pine.team.say("/new", to="pine")
    assert "A person stopped this" in result()
    stopped.set()


def a_cancel_ends_all_that_a_turn_began_and_spares_the_queue(pine):
    team = pine.team
    pid_files = [team.folder / name for name in ("process", "subagent", "command")]
    process, of_subagent, command = map(endless_command, pid_files)

    def script(call):
        if "and the weather" in call.last_user:
            return "It is sunny."
        if call.last_user.startswith("dig deeper"):
            return terminal(of_subagent)
        return steps(
            call,
            terminal(process, background=True, notify_on_complete=True),
            ToolCall("delegate_task", {"goal": "dig deeper"}),
            terminal(command),
        )

    pine.script = script
    team.say("dig a hole", to="pine")
    pids = [wait_for_pid(file) for file in pid_files]
    (turn,) = team.running_turns("pine")
    assert (turn["person"], turn["home"]) == (str(PERSON), str(team.topics["pine"]))
    calls, posts = len(team.model.calls), len(pine.chat())
    asked = team.say("and the weather?", to="pine")
    time.sleep(2)  # for Hermes to queue it
    team.say(f"/team cancel {turn['task']}", to="pine")
    for pid in pids:
        wait_for_death(pid)
    team.wait_for_post("pine", "It is sunny")
    time.sleep(7)  # Hermes looks at its background work every five seconds
    (follow_up,) = team.model.calls[calls:]
    assert "was cancelled" in follow_up.last_user and follow_up.last_user.endswith("the weather?")
    report = f"Cancelled: dig a hole (task {turn['task']})"
    assert sorted(pine.chat()[posts:]) == [report, "It is sunny."]
    task = digest(str(team.chat.group_id), str(asked["message_id"]))[:8]
    assert team.store_of("pine").load("usage", task)["calls"] == 1


def a_dead_or_empty_turn_is_a_failure(pine):
    assert "status failed" in pine.ask("say nothing", lambda call: "")()
    doomed = pine.ask("doomed", lambda call: HttpError(429, {"Retry-After": "1"}))()
    assert "status failed" in doomed and "pine's turn failed" in doomed


def a_streamed_answer_shows_no_token(pine):
    streaming = {"display": {"platforms": {"telegram": {"streaming": True}}}}
    merge_config(pine.team.homes["pine"], streaming)
    pine.hear("stream it", "Streamed in full.\n\nNO_REPLY")
    pine.hear("stream nothing", "HEARTBEAT_OK")
    pine.hear("and stop", "The end")
    pine.team.wait_for_post("pine", "The end")
    assert pine.chat()[-2].startswith("Streamed in full.")
    assert "Edited streamed message" in pine.team.gateways["pine"].log()

    page = pine.team.folder / "page.html"
    pine.hear("show the page", f"Here is the page.\nMEDIA:{page}")
    posts = pine.team.chat.messages
    wait_until(lambda: "document" in posts[-1], what="the file")
    words = next(post for post in posts if "Here is the page" in post.get("text", ""))
    order = next(post for post in posts if post.get("text") == "show the page")
    guard = Guard(Team(pine.team.homes["pine"] / "scripts/agents.env"))

    def task_of(post):
        reply = order | {"reply_to_message": post}
        return guard.people.task_replied_to(guard.read({"update_id": 1, "message": reply}))

    wait_until(lambda: task_of(posts[-1]), what="the file's record")
    assert task_of(posts[-1]) == task_of(words) == task_of(order)
