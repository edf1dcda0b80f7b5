"""Replace a file atomically, and never one that is an input."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

type FilePath = str | os.PathLike[str]


def refuse_input(path: FilePath, inputs: Iterable[FilePath]) -> None:
    """Raise an error if an output path is one of the input files.

    Parameters
    ----------
    path : str or path
        The file to be written.
    inputs : iterable of str or path
        The files that must not be replaced.

    Raises
    ------
    ValueError
        If `path` is one of `inputs`, under any spelling or through any link.
    """
    output = Path(path)
    for source in map(Path, inputs):
        both_exist = output.exists() and source.exists()
        if output.samefile(source) if both_exist else output.resolve() == source.resolve():
            raise ValueError(f"Writing {str(output)!r} would replace {str(source)!r}. Choose another name.")


def require_writable(path: FilePath) -> Path:
    """Return the resolved `path`, or raise a ValueError if it cannot be written."""
    target = Path(path).resolve()  # write through a link, as `open` would
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {str(path)!r}: its directory does not exist.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise ValueError(f"Cannot write {str(path)!r}: it is read-only, a directory or a device.")
    return target


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Write a file atomically, in a `with` block.

    Parameters
    ----------
    path : str or path
        The file to create or replace. A link is written through, and permissions are kept.

    Yields
    ------
    binary file
        It becomes `path` when the block ends, and is discarded if the block fails.

    Raises
    ------
    ValueError
        If the directory does not exist, or `path` is read-only, a directory or a device.
    """
    target = require_writable(path)
    temporary_path = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        file = temporary_path.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
