"""The host of every agent that is not a Hermes gateway: a command, ACP or OpenClaw."""
