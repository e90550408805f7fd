"""Programs that speak the Agent Client Protocol, such as Claude Code and Codex."""
