#!/bin/sh
# Runs a script of this folder, even where python3 is too old: run.sh relay_guard.py open
# Written by Teamwire: apply replaces any edits.
{% include "find_python.sh" %}

script=${1:?name a script, as in: run.sh relay_guard.py open}
shift
exec "$python" -IS -X utf8 "$here/$script" "$@"
