#!/bin/sh
# Lets a command be this agent: listen.sh -- COMMAND... Written by Teamwire: apply replaces any edits.
{% include "find_python.sh" %}

exec "$python" -IS -X utf8 "$here/lib/teamwire/hosts/command/listener.py" --env "$here/agents.env" "$@"
