"""The plugin that runs inside a Hermes gateway. patches.py has every private name it uses."""
