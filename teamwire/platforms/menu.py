"""The team's commands as a bot's menu offers them: one word each, since a tap sends only that."""

MENU = {
    "team_status": "Show what the team is doing",
    "team_pause": "Hold the messages between agents",
    "team_resume": "Go on with what was held",
    "team_cancel": "Cancel a task",
}
