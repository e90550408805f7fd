"""Makes a signal stop a program as Ctrl+C does, so that its clean-up runs."""

import os
import signal
import sys
import threading

SECONDS_TO_LEAVE_A_FINALIZER = 0.05


def interrupt_on(*stops: signal.Signals) -> None:
    """From now on, these and SIGTERM raise KeyboardInterrupt in the main thread."""
    for stop in stops:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _interrupt_again


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised in a finalizer, and the program would run on."""
    if lost.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(lost)
        return
    again = threading.Timer(SECONDS_TO_LEAVE_A_FINALIZER, os.kill, [os.getpid(), signal.SIGTERM])
    again.daemon = True
    again.start()
