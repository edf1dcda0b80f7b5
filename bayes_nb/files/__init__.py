"""Read and write the command's tables: text, workbooks, Parquet, JSON, SPSS, Stata and SAS.

`read_table` reads a file to fit on, `read_batches` reads later files in the same way, and `write_batches`
writes results. Polars loads on first use, so `files.atomic` stays light.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayes_nb.files.atomic import atomic_write, refuse_input
from bayes_nb.files.schema import FileSchema, ReadOptions, ValueType

if TYPE_CHECKING:
    from bayes_nb.files.reading import read_batches, read_table
    from bayes_nb.files.writing import write_batches

__all__ = [
    "FileSchema",
    "ReadOptions",
    "ValueType",
    "atomic_write",
    "read_batches",
    "read_table",
    "refuse_input",
    "write_batches",
]
_LAZY = {"read_batches": "reading", "read_table": "reading", "write_batches": "writing"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
