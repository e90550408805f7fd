#!/bin/sh
# Sends a message to {{ peer }}; --help lists the flags.
# Written by Teamwire: apply replaces any edits.
{% include "find_python.sh" %}

# -IS: only the packages in lib/, whatever this shell has set.
# Run as a module, the script's bytecode is cached.
exec "$python" -IS -X utf8 -c '
import os, runpy, sys
here = os.path.abspath(sys.argv.pop(1))
sys.path += [here, os.path.join(here, "lib")]
runpy.run_module("send_to_agent", run_name="__main__", alter_sys=True)
' "$here" --env "$here/agents.env" {{ peer }} "$@"
