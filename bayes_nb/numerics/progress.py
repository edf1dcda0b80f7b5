"""A progress counter for long work, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

PROGRESS_DELAY_SECONDS = 1.0  # no progress is printed before this time


def is_interactive() -> bool:
    """Return True in a terminal or a notebook."""
    return (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules


@contextmanager
def track_progress(title: str, step_count: int) -> Iterator[Callable[[], None]]:
    """Yield a function for any thread to call after each step. The counter is erased at the end."""
    start_time = time.monotonic()
    steps = count(1)
    line = ""

    def advance() -> None:
        nonlocal line
        step = next(steps)
        if is_interactive() and time.monotonic() - start_time > PROGRESS_DELAY_SECONDS:
            line = f"{title}: {step} of {step_count}"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
