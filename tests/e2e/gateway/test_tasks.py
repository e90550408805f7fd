"""A person runs tasks from the chat, on real Hermes. With `-s`, the test prints that chat."""

from tests.e2e.gateway.test_faults import PAIR, endless_command, wait_for_death, wait_for_pid
from tests.e2e.gateway.test_team import steps, terminal, tool
from tests.support.hermes import HERMES_MARKS, IS_NEWER, wait_until
from tests.support.standins.dialects import USAGE
from tests.support.standins.model import ToolCall
from tests.support.teams import PERSON

pytestmark = HERMES_MARKS

PAGE = "<h1>Welcome to example.org</h1>\n"


def test_a_person_watches_cancels_answers_approves_and_gets_the_file(hermes_team, tmp_path):
    logs_pid, photos_pid = tmp_path / "logs.pid", tmp_path / "photos.pid"
    old_site, page = tmp_path / "old-site", tmp_path / "index.html"
    old_site.mkdir()

    def oak(call, heard):
        if "Result from elm" in heard:
            return "Your landing page for example.org is ready."
        if "A person stopped this" in heard:
            return "You stopped pine, so the photos are as they were."
        if "holiday photos" in heard:
            return steps(call, tool("pine", "Shrink the photos"), "NO_REPLY")
        if "landing page" in heard:
            return steps(call, tool("elm", "Build the page"), "NO_REPLY")
        return steps(call, tool("pine", "Count the errors"), "NO_REPLY")

    def pine(call, heard):
        return terminal(endless_command(photos_pid if "Shrink" in heard else logs_pid))

    def elm(call, heard):
        if "example.org" not in heard:
            return steps(call, tool("person", "Which domain is it for?", kind="ask"), "NO_REPLY")
        return steps(
            call,
            terminal(f"rm -rf {old_site}"),
            ToolCall("write_file", {"path": str(page), "content": PAGE}),
            tool("person", "Here is the page.", attach=[str(page)]),
            "Built, and sent to the person.",
        )

    def script(call):
        role = {"oak": oak, "pine": pine, "elm": elm}[call.agent]
        return role(call, call.last_user) if call.tools else "ESCALATE"

    team = hermes_team(script, PAIR | {"elm": "designer"}).start()
    team.say("Go through last year's logs", to="oak")
    counting = wait_for_pid(logs_pid)
    team.say("Make me a landing page", to="oak")
    question = wait_for_message(team, "elm", "Which domain")
    logs_card = wait_for_message(team, "oak", "Go through last year's logs", "pine: working")
    page_card = wait_for_message(team, "oak", "Make me a landing page", "elm needs you")
    assert "Your open requests" in team.turns("oak")[1]
    show(team, "Both tasks are open")

    team.chat.say(PERSON, "/team cancel", reply_to=logs_card)
    wait_for_death(counting)
    team.chat.say(PERSON, "example.org", reply_to=question)
    call_to_come = wait_for_message(team, "elm", "your approval")
    prompt = wait_for_message(team, "elm", "rm -rf")
    assert old_site.exists()
    # The newer Hermes takes "yes" from a catalogue of words, which the fork's package lacks.
    team.chat.say(PERSON, "/approve" if IS_NEWER else "yes", reply_to=prompt)
    delivery = wait_for_message(team, "elm", "Here is the page.")
    assert team.chat.file_bytes(delivery["document"]["file_id"]) == PAGE.encode()
    assert not old_site.exists()
    answer = wait_for_message(team, "oak", "is ready")
    for message in logs_card, page_card, question, call_to_come, delivery, answer:
        assert message["message_thread_id"] == team.topics["oak"]

    team.say("Tidy up my holiday photos", to="oak")
    shrinking = wait_for_pid(photos_pid)
    team.say("/stop", to="pine")
    wait_for_death(shrinking)
    wait_for_message(team, "oak", "the photos are as they were")

    wait_for_message(team, "oak", "Go through last year's logs", "Cancelled after")
    wait_for_message(team, "oak", "holiday photos", "after")
    calls = 3 + 6  # oak's and elm's
    usage = f"{calls} model calls, {calls * USAGE['total_tokens']} tokens"
    wait_for_message(team, "oak", "Make me a landing page", "Done in", usage)
    show(team, "At the end")
    assert [call.agent for call in team.model.calls].count("pine") == 2
    assert [len(file.read_text().split()) for file in (logs_pid, photos_pid)] == [1, 1]
    assert [len(team.turns(name)) for name in ("oak", "elm")] == [5, 2]


def words_of(message):
    return message.get("text") or message.get("caption") or ""


def wait_for_message(team, name, *words):
    def found():
        own = [m for m in team.chat.messages if m["from"]["id"] == team.bots[name].id]
        return [m for m in own if all(word in words_of(m) for word in words)]

    try:
        return wait_until(found, 90, f"{name}: {words}")[0]
    except AssertionError:
        show(team, "So far")
        raise


def show(team, heading):
    print(f"\n===== {heading} =====")
    for name, topic in team.topics.items():
        print(f"\n--- {name}'s topic ---")
        for message in team.chat.messages:
            if message.get("message_thread_id") == topic and words_of(message):
                author = message["from"]["first_name"]
                file = f" [{message['document']['file_name']}]" if "document" in message else ""
                print(f"\n{author}:{file}", *words_of(message).splitlines(), sep="\n    ")
