"""Any agent that speaks the Agent Client Protocol, under the listener. Start at `agent.py`."""
