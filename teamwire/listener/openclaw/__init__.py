"""OpenClaw, run as a gateway of the agent's own."""
