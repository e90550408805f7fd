"""All that runs inside a Hermes gateway."""
