"""The listener, which lets any command be an agent."""
