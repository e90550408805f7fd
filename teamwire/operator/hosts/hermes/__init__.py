"""Setting up, checking and running Hermes profiles."""
