"""Notes and progress, on standard error."""

import sys
import time

from bayes_nb.escaping import escape_text
from bayes_nb.numerics.progress import PROGRESS_DELAY_SECONDS


def print_note(message: str) -> None:
    print(escape_text(message), file=sys.stderr, flush=True)


class Progress:
    """Prints the name of each step that starts after `PROGRESS_DELAY_SECONDS`, or that `is_slow`."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()

    def __call__(self, step: str, *, is_slow: bool = False) -> None:
        if is_slow or time.monotonic() - self._start_time > PROGRESS_DELAY_SECONDS:
            print_note(f"{step} ...")
