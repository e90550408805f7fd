"""Teamwire: AI agents that work as a team in a chat that people can watch."""
