"""The tools that each role carries. Hermes here is a script that only makes profiles."""

import pytest
from ruamel.yaml import YAML

from teamwire.operator.hosts.hermes import homes
from teamwire.testing.discord import FakeDiscord
from tests.support.hermes import merge_config

HERMES = """#!/bin/sh
case "$*" in
*--help) echo '{commands}';;
*create*) while [ "$1" != create ]; do shift; done; /bin/mkdir -p "$HERMES_HOME/profiles/$2";;
esac
"""


def install_hermes(site, can_defer):
    hermes = site.root / "bin/hermes"
    hermes.parent.mkdir(exist_ok=True)
    hermes.write_text(HERMES.format(commands="{run,migrate}" if can_defer else "{run}"))
    hermes.chmod(0o755)
    homes._can_migrate.cache_clear()


def deferred(site, name):
    return site.config(name).get("tools", {}).get("tool_search", {}).get("defer")


def toolsets(site, name):
    return site.config(name).get("platform_toolsets")


def test_a_new_profile_defers_what_its_role_seldom_needs_and_loses_nothing(site):
    (site.root / "writer.md").write_text("Writer: writes.")
    site.add("PINE_ROLE=writer.md")
    install_hermes(site, can_defer=True)
    site.run("apply")
    for name in site.bots:
        assert {"delegate_task", "cronjob_manage"} <= set(deferred(site, name))
        assert not {"memory", "skill_view", "read_file"} & set(deferred(site, name))
        assert toolsets(site, name) is None
    assert [name for name in site.bots if "terminal" in deferred(site, name)] == ["oak"]
    assert [name for name in site.bots if "web_search" not in deferred(site, name)] == ["pine"]
    assert "Nothing to change" in site.run("apply")

    site.add("OAK_ROLE=tester")
    site.run("apply")
    assert "terminal" not in deferred(site, "oak")


def test_older_hermes_loses_a_few_toolsets_until_it_is_upgraded(site):
    site.add("PINE_ROLE=peer")
    install_hermes(site, can_defer=False)
    site.run("apply")
    hubs, programmers = (set(toolsets(site, name)["telegram"]) for name in ("oak", "elm"))
    assert hubs - programmers == {"cronjob"} and "delegation" in programmers - hubs
    assert {"memory", "terminal", "file", "skills"} <= hubs & programmers
    assert toolsets(site, "pine") is None, "nobody knows what a peer can do without"
    assert "Nothing to change" in site.run("apply")

    (site.root / "bin/hermes").write_text("#!/bin/sh\nexit 1\n")
    homes._can_migrate.cache_clear()
    assert "Nothing to change" in site.run("apply")

    install_hermes(site, can_defer=True)
    site.run("apply")
    assert toolsets(site, "oak") is None and "terminal" in deferred(site, "oak")


def test_on_discord_the_toolsets_are_discords(bare_site):
    with FakeDiscord() as chat:
        place = f"DISCORD_CHANNEL_ID={chat.channel_id}", f"DISCORD_API_URL={chat.url}"
        bare_site.write_team(chat, "TEAM_PLATFORM=discord", *place)
        install_hermes(bare_site, can_defer=False)
        bare_site.run("apply")
    assert list(toolsets(bare_site, "elm")) == ["discord"] and deferred(bare_site, "elm")


def test_a_profile_that_we_did_not_make_keeps_every_tool(site):
    site.put("oak", "config.yaml", "model: mine\n")
    install_hermes(site, can_defer=False)
    site.run("apply")
    assert not {"tools", "platform_toolsets"} & site.config("oak").keys()
    assert deferred(site, "elm") and toolsets(site, "elm")


@pytest.mark.parametrize("choice", [[], ["terminal"], None])
def test_the_users_later_choice_outlasts_apply_a_new_role_and_remove(site, choice):
    install_hermes(site, can_defer=False)
    site.run("apply")
    theirs = {
        "tools": {"tool_search": {"defer": choice}},
        "platform_toolsets": {"telegram": choice},
    }
    merge_config(site.home("oak"), theirs)
    for command in "apply", "apply", "remove":
        site.run(command)
        assert {key: site.config("oak")[key] for key in theirs} == theirs
        site.add("OAK_ROLE=tester")


def test_deleted_settings_stay_deleted_and_remove_gives_every_tool_back(site):
    install_hermes(site, can_defer=False)
    site.run("apply")
    config = site.config("oak")
    del config["tools"], config["platform_toolsets"]
    YAML().dump(config, site.home("oak") / "config.yaml")
    for _ in range(2):
        site.run("apply")
        assert deferred(site, "oak") is None and toolsets(site, "oak") is None

    site.run("remove")
    assert site.config("elm").keys() == {"memory", "skills"}
