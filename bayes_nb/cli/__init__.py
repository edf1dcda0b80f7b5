"""The command `bayes-nb`: a thin layer over the library."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from bayes_nb.cli.arguments import build_parser
from bayes_nb.cli.progress import print_note

_ERROR_STATUS = 2
_INTERRUPT_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    if argv is None:  # run as a program, so the garbage collector can skip the imported modules
        gc.freeze()
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may be unable to encode a label
    try:
        import_module(f"{__name__}.{arguments.command.replace('-', '_')}").run_command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, TypeError, ValueError) as error:
        print_note(f"bayes-nb: {_format_error(error)}")
        return _ERROR_STATUS
    except KeyboardInterrupt:
        return _INTERRUPT_STATUS
    return 0


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{str(error.filename)!r}: {error.strerror}."
    return str(error)
