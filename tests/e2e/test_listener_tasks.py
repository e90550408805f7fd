"""A person runs tasks from the chat, with listeners in homes that share nothing but that chat."""

import shlex
import sys

import pytest

from tests.handoffs.test_people import place_of, with_threads, words_of
from tests.listener.test_loop import is_running, written
from tests.support.hermes import wait_until
from tests.support.hosted import Listening
from tests.support.teams import PERSON, ROOT, write_env

OAK = """
case $(cat) in
*Result*) echo "Your page is ready." ;;
*"landing page") send pine --forward ;;
*logs) send elm --forward ;;
esac
"""
PINE = """
case $(cat) in
*Yes) echo '<h1>example.org</h1>' > index.html; send person --attach index.html; echo Built. ;;
*example.org) send person --ask 'May I delete the old site?' ;;
*) send person --ask 'Which domain is it for?' ;;
esac
"""
ELM = "echo $$ >> runs; exec sleep 300"


@pytest.fixture
def listen_alone(tmp_path):
    listeners = []

    def start(team, name, script):
        home = tmp_path / name
        home.mkdir(exist_ok=True)
        others = {f"{other.upper()}_BOT_TOKEN": None for other in team.bots if other != name}
        ids = {f"{other.upper()}_BOT_ID": bot.id for other, bot in team.bots.items()}
        env = write_env(home / "agents.env", team.settings | others | ids | {"AGENT_NAME": name})
        send = shlex.join([sys.executable, str(ROOT / "send_to_agent.py"), "--env", str(env)])
        program = ["sh", "-c", f'send() {{ {send} "$@" >&2 </dev/null; }}\n{script}']
        operator = [sys.executable, ROOT / "setup_team.py", "--env", env]
        listeners.append(Listening([*operator, "listen", "--as", name, "--", *program], home))
        return listeners[-1]

    yield start
    for listener in listeners:
        listener.stop()


@pytest.mark.parametrize("platform", ["team", "discord_team"])
def test_a_person_watches_cancels_answers_and_gets_the_file(request, platform, listen_alone):
    team = request.getfixturevalue(platform)
    team = team if team.topics else with_threads(team)
    home = team.topics["oak"]

    def shown(*words):
        def found():
            posts = [post for post in team.chat.messages if place_of(post) == home]
            return [post for post in posts if all(word in words_of(post) for word in words)]

        return wait_until(found, what=words)[0]

    listen_alone(team, "oak", OAK)
    listen_alone(team, "pine", PINE)
    elm = listen_alone(team, "elm", ELM)
    for task in "Go through the logs", "Make me a landing page":
        team.chat.say(PERSON, task, **{"topic" if platform == "team" else "channel": home})
    command = written(team.folder / "elm/runs")
    shown("landing page", "pine needs you")
    team.chat.say(PERSON, "/team cancel", reply_to=shown("the logs", "elm: working"))
    wait_until(lambda: not is_running(command), what="the command's end")
    shown("Stopped halfway", "elm: Go through the logs")
    elm.stop()
    listen_alone(team, "elm", ELM)

    team.chat.say(PERSON, "example.org", reply_to=shown("Which domain", "Reply to answer"))
    team.chat.say(PERSON, "Yes", reply_to=shown("May I delete", "Reply to answer"))
    delivery = shown("index.html")
    file_id = (
        delivery["document"]["file_id"] if platform == "team" else delivery["attachments"][0]["id"]
    )
    assert team.chat.file_bytes(file_id) == b"<h1>example.org</h1>\n"
    shown("Your page is ready.")
    shown("landing page", "Done in")
    shown("the logs", "Cancelled after")
    assert written(team.folder / "elm/runs") == command
