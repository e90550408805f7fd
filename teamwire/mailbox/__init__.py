"""A mailbox of Markdown files. Its command is teamwire/scripts/agent_mailbox.py."""
