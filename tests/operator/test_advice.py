"""What the operator is told to do next must be true, and must work as it is written."""

import os
import re
import subprocess
import sys

import pytest

from teamwire.hermes.mailbox_gate import JOBS_FILE
from teamwire.operator.home.contents import SOURCE
from teamwire.operator.words import duration, listed, one_line
from tests.operator.commands.test_up import add_a_broken_hermes
from tests.support.hermes import HERMES, needs_hermes


@pytest.mark.parametrize(
    "typed", ["teamwire", "bin/teamwire", "./run", f"{sys.executable} {SOURCE}/setup_team.py"]
)
def test_the_command_that_a_message_names_can_be_pasted(tmp_path, typed):
    def shell(command):
        env = {
            "HOME": str(tmp_path),
            "PATH": f"{tmp_path / 'bin'}:{os.defpath}",
            "PYTHONPATH": str(SOURCE),
        }
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, input="", capture_output=True, text=True
        )
        return done.stdout + done.stderr

    operate = re.search(r"^operate\(\) \{.*?^\}", (SOURCE / "run").read_text(), re.S | re.M)[0]
    launchers = {
        "bin/teamwire": f"#!{sys.executable}\nfrom teamwire.operator.cli import main\nmain()\n",
        "run": f"#!/bin/sh\nvenv='{sys.prefix}' root='{SOURCE}'\n{operate}\noperate \"$@\"\n",
    }
    (tmp_path / "bin").mkdir()
    for name, text in launchers.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    advised = re.search("`(.*)`", shell(f"{typed} apply --env 'our team.env'"))[1]
    assert advised == f"{typed} --env 'our team.env' init"
    assert f"run `{typed} --env 'our team.env' up`" in shell(advised)
    assert (tmp_path / "our team.env").exists()


def test_a_mailbox_job_that_alone_has_drifted_is_a_fault_and_a_change(site):
    site.add("TEAM_MAILBOX=letters")
    site.run("apply")
    (site.home("pine") / JOBS_FILE).unlink()
    assert site.run("check", expect=1).count("The mailbox's job") == 1
    assert "pine: would change" in site.run("apply", "--dry-run")
    output = site.run("apply")
    assert (
        "pine: set up" in output
        and "oak: up to date" in output
        and "Nothing to change" not in output
    )
    site.run("check")


def test_the_commands_that_an_agent_is_taught_run_where_python3_is_unusable(site):
    site.add("TEAM_MAILBOX=letters")
    site.run("apply")
    site.put("oak", "bin/python3", "#!/bin/sh\nexit 9\n").chmod(0o755)
    soul = (site.home("oak") / "SOUL.md").read_text()
    (site.root / "oak-letter.md").write_text("The plan")
    commands = re.findall(r"/\S+/run\.sh [^`\n]+", soul)
    assert len(commands) == 2 and "python3" not in soul
    env = {"PATH": f"{site.home('oak')}/bin:{os.defpath}"}
    said = [
        subprocess.check_output(line.replace("NAME", "pine"), shell=True, env=env, cwd=site.root)
        for line in commands
    ]
    assert b"a-few-words" in said[0] and list(site.root.glob("letters/**/*a-few-words*"))


def test_check_before_apply_does_not_advise_starting_a_gateway(site):
    output = site.run("check", expect=1)
    assert output.count("is not set up") == 3 and " up`" not in output


# As today's installer writes it: the environment is chosen inside, and no path shows it.
LAUNCHER = """#!/bin/sh
[ "$1" = --run-module ] && shift && exec {python} -I -m "$@"
exit 2
"""


@needs_hermes
@pytest.mark.parametrize("wrapper", ["", '#!/bin/sh\nexec "{hermes}" "$@"\n', LAUNCHER])
def test_a_soul_that_hermes_would_drop_is_named_with_its_line(site, monkeypatch, wrapper):
    site.run("apply")
    hermes = site.root / "bin/hermes"
    hermes.parent.mkdir()
    hermes.write_text(wrapper.format(hermes=HERMES, python=HERMES.with_name("python")))
    hermes.chmod(0o755)
    monkeypatch.setenv("PATH", f"{(hermes if wrapper else HERMES).parent}:{os.defpath}")
    role = site.root / "reviewer.md"
    role.write_text("Reviewer: reads code.\n\nCheck in with oak every hour.\n")
    site.add(f"ELM_ROLE={role}")
    output = site.run("apply")
    assert re.search("Start the team: `.* up`", output)
    [(soul, line)] = re.findall(r"will load none of (\S+), .* line (\d+)", output)
    assert soul == str(site.home("elm") / "SOUL.md")
    assert (
        (site.home("elm") / "SOUL.md")
        .read_text()
        .split("\n")[int(line) - 1]
        .startswith("Check in with")
    )
    assert "FAULT  Hermes will load none of" in site.run("check", expect=1)
    role.write_text("Reviewer: reads code.\n")
    output = site.run("apply")
    assert "will load none" not in output and "could not be asked" not in output


def test_a_hermes_that_cannot_scan_is_not_passed_over_in_silence(site):
    add_a_broken_hermes(site)
    assert "could not be asked whether it will load each SOUL.md" in site.run("apply")


def test_lists_times_and_excerpts_in_words():
    assert [listed("a"), listed("abc"), listed("abcde", most=2)] == [
        "a",
        "a, b and c",
        "a, b and 3 more",
    ]
    assert listed("abcdefgh", most=None).endswith("g and h")
    assert [duration(1), duration(119), duration(7300, short=True)] == [
        "1 second",
        "119 seconds",
        "2 h",
    ]
    assert one_line("字" * 200, 120) == "字" * 119 + "…"
