"""The tools that each role carries in a profile that we made. Every model call pays for them."""

from contextlib import suppress

from teamwire.core.errors import TeamError
from teamwire.core.files import write_whole
from teamwire.hermes.profiles import root_of
from teamwire.operator.home.merging import Change, Setting
from teamwire.operator.home.plan import RECORD, SetupRecord
from teamwire.operator.hosts.hermes import homes
from teamwire.operator.teamfile import Agent

# Newer Hermes names a deferred tool in one line, and gives its schema when the model asks.
DEFER = "tools.tool_search.defer"
# Our list replaces Hermes's own, so it repeats that.
DEFERRED_BY_HERMES = """
    computer_use session_search image_generate todo_list process_manage cronjob_manage browser_vault
    drive_preview gui_tour desktop_preview annotate_preview manage_catalog show_tip desktop_project
    close_terminal set_theme read_terminal read_window_below focus_pane
"""
# Never memory or skill_view, or Hermes's prompt would say nothing of memory and list no skills.
DEFERRABLE = """
    terminal write_file patch search_files web_search web_extract vision_analyze text_to_speech
    skills_list skill_manage execute_code delegate_task manage_connections browser_exec browser_cdp
    browser_navigate browser_snapshot browser_click browser_type browser_scroll browser_back
    browser_press browser_get_images browser_vision browser_console browser_dialog
"""
CARRIED = {
    "dispatcher": "",
    "designer": "write_file search_files",
    "programmer": "terminal write_file patch search_files",
    "tester": "terminal write_file",
}
CARRIED_BY_OTHERS = "terminal write_file patch search_files web_search web_extract"

# Hermes 0.19 cannot defer its own tools, so there a role loses only what it can do without.
TOOLSETS = """
    browser code_execution computer_use cronjob delegation file image_gen memory session_search
    skills terminal todo tts vision web
"""
NEEDLESS = {
    "dispatcher": "browser code_execution computer_use delegation",
    "designer": "code_execution computer_use cronjob delegation",
    "programmer": "cronjob",
    "tester": "cronjob delegation",
}


def claim(agent: Agent) -> None:
    """Record in a new profile that its tools are ours to choose."""
    unset = [Change(name, None, None) for name in (DEFER, _toolsets_key(agent))]
    record = SetupRecord(str(agent.team.path), changes={homes.CONFIG: unset})
    write_whole(agent.home / RECORD, record.encode())


def for_role(agent: Agent, ours: list[str]) -> list[Setting]:
    """A setting that the user has changed or deleted leaves the record, and is theirs for good."""
    settings = []
    if DEFER in ours:
        deferred = _without(DEFERRABLE, CARRIED.get(agent.role, CARRIED_BY_OTHERS))
        settings.append(Setting(DEFER, DEFERRED_BY_HERMES.split() + deferred))
    if _toolsets_key(agent) in ours and agent.role in NEEDLESS and not _can_defer(agent):
        settings.append(Setting(_toolsets_key(agent), _without(TOOLSETS, NEEDLESS[agent.role])))
    return settings


def _toolsets_key(agent: Agent) -> str:
    return f"platform_toolsets.{agent.team.platform}"


def _without(names: str, left_out: str) -> list[str]:
    return [name for name in names.split() if name not in left_out.split()]


def _can_defer(agent: Agent) -> bool:
    with suppress(TeamError):  # `up` says what is wrong with a Hermes that does not run
        return homes.wants_one_gateway(root_of(agent.home))
    return False
