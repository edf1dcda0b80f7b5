"""Decorators that compile kernels with Numba, and the key of their disk cache.

Numba invalidates a cached kernel only when the kernel's own file changes, so it would run stale code after
an upgrade that changes a callee or a constant in another file. It names cache files after the function's
qualified name, so a hash of all the kernel's dependencies is appended to that name.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use and cache it on disk. It releases the GIL.

    `fastmath` is off, because it would remove the tests for NaN.
    """
    dispatcher = _create_dispatcher(function, nogil=True)
    if not is_jitted(dispatcher):  # NUMBA_DISABLE_JIT is set
        return dispatcher
    qualified_name = function.__qualname__
    compile_signature = dispatcher.compile

    def compile_with_cache(signature: Any) -> Any:
        # Caching starts here, since a callee may be defined after its caller.
        if dispatcher.stats.cache_path is None:
            with suppress(OSError, RuntimeError):  # no source file, or no writable cache directory
                function.__qualname__ = f"{qualified_name}_{_hash_dependencies(function).hex()[:16]}"
                dispatcher.enable_caching()
        try:
            return compile_signature(signature)
        except OSError:  # the disk is full; the second call returns the compiled code from memory
            return compile_signature(signature)

    dispatcher.compile = compile_with_cache  # type: ignore[method-assign, assignment]
    return dispatcher


def inline_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` for inlining into the inner loops of kernels, where a call would prevent SIMD.

    The compiler may fuse a multiplication with an addition.
    """
    return _create_dispatcher(function, forceinline=True, fastmath={"contract"})


def _create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    with suppress(OSError):  # hashed on import, because an upgrade may replace the file before the first call
        _hash_file(function.__code__.co_filename)
    return numba.njit(function, error_model="numpy", **options)


@cache
def _hash_file(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


@cache
def _hash_dependencies(function: Callable[..., Any]) -> bytes:
    """Return a hash of the source file of `function`, its constants, its callees and the options above."""
    digest = hashlib.sha256(_hash_file(function.__code__.co_filename) + _hash_file(__file__))
    names = function.__code__.co_names
    values = list(map(function.__globals__.get, names))
    package_modules = [
        value for value in values if isinstance(value, ModuleType) and value.__name__.startswith("bayes_nb")
    ]
    for value in values + [vars(module).get(name) for module in package_modules for name in names]:
        if (callee := getattr(value, "__wrapped__", function)) is not function:  # a kernel or an intrinsic
            digest.update(_hash_dependencies(callee))
        elif isinstance(value, int | float | tuple | np.generic | np.ndarray):
            digest.update(pickle.dumps(value))
    return digest.digest()
