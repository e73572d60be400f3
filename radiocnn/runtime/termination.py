"""SIGTERM, which is how a batch system ends a job, as an orderly exit."""

import signal
import sys
from typing import Any


class Terminated(SystemExit):
    """Like an interrupt, it passes every ``except Exception`` and closes whatever is open."""


def unwind_on_termination() -> None:
    """From now on SIGTERM closes staging folders, workers and runs, and exits with status 143.

    Call it from the main thread of a program. A library should leave signals to its caller.
    """
    report = sys.unraisablehook

    def unwind(number: int, _frame: Any) -> None:
        signal.signal(number, lambda *_: None)  # a second signal must not cut the clearing up short
        raise Terminated(128 + number)

    def end_if_swallowed(lost: Any) -> None:
        """No exception leaves a finaliser or a callback from compiled code, such as MultiNest's; the job must end."""
        if isinstance(lost.exc_value, Terminated):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        report(lost)

    sys.unraisablehook = end_if_swallowed
    signal.signal(signal.SIGTERM, unwind)
