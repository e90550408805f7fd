"""The keeper: all that takes time beside one agent. It knows no host and no platform."""
