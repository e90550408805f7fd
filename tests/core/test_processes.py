"""A signal stops a listener or a watcher, wherever it lands."""

import subprocess
import sys
from pathlib import Path

STOPPED_IN_A_FINALIZER = """
import signal, time
from teamwire.core.processes import interrupt_on

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

interrupt_on()
try:
    Garbage()
    time.sleep(20)
except KeyboardInterrupt:
    print("stopped")
"""


def test_a_signal_that_lands_in_a_finalizer_is_not_lost():
    words = [sys.executable, "-c", STOPPED_IN_A_FINALIZER]
    done = subprocess.run(words, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("stopped\n", "")
