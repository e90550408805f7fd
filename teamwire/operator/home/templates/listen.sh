#!/bin/sh
# Lets a command be this agent: listen.sh -- COMMAND...
# Written by Teamwire: apply replaces any edits.
{% include "find_python.sh" %}

listener=$here/lib/teamwire/listener/main.py
exec "$python" -IS -X utf8 "$listener" --env "$here/agents.env" "$@"
