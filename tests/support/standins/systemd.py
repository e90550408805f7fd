"""Stands in for `systemctl --user` and `loginctl`: records each call, and runs a unit's command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

here = Path(__file__).parent
with open(here / "calls", "a") as calls:
    print(*sys.argv[1:], file=calls)
verb, *names = [word for word in sys.argv[1:] if not word.startswith("-")]
started = here / "started"

if verb == "is-system-running":
    print("running")
elif verb == "show-user":
    print("no" if (here / "linger-is-refused").exists() else "yes")
elif verb == "is-active":
    print("active" if started.exists() else "inactive")
elif verb == "start" and not started.exists():
    unit = Path(os.environ["XDG_CONFIG_HOME"], f"systemd/user/{names[0]}.service").read_text()
    variables = dict(re.findall(r'^Environment="(HERMES_HOME)=(.*)"', unit, re.MULTILINE))
    process = subprocess.Popen(
        shlex.split(re.search("ExecStart=(.*)", unit)[1]),
        env=os.environ | variables | {"INVOCATION_ID": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    started.write_text(str(process.pid))
elif verb == "stop" and started.exists():
    os.kill(int(started.read_text()), 15)
    started.unlink()
