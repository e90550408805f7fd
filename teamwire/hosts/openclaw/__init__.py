"""OpenClaw under the listener, through a gateway of the agent's own. Start at `agent.py`."""
