"""The zip file: `model.json`, and one `.npy` for each array."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version as release
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np

from bayes_nb.files.atomic import FilePath, atomic_write
from bayes_nb.limits import MAX_MODEL_BYTES

FORMAT = "bayes-nb"
_MANIFEST = "model.json"
_TEST_BLOCK_SIZE = 4096  # bytes


def write_archive(path: FilePath, version: int, content: dict[str, Any], arrays: list[np.ndarray]) -> None:
    """Atomically write the JSON `content` and the `arrays` that it refers to."""
    manifest = {"format": FORMAT, "version": version, "written_by": release("bayes-nb")}
    manifest |= content | {"arrays": len(arrays)}
    with atomic_write(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(_MANIFEST, "w", force_zip64=True) as member:  # unlike writestr, stores no timestamp
            member.write(json.dumps(manifest, allow_nan=False).encode())
        for index, array in enumerate(arrays):
            archive.compression = ZIP_DEFLATED if _is_compressible(array) else ZIP_STORED
            with archive.open(f"arrays/{index}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _is_compressible(array: np.ndarray) -> bool:
    """Test a block from the middle of `array`. Fractions hardly shrink, and are the slowest to compress."""
    if array.nbytes < _TEST_BLOCK_SIZE:
        return False
    block = array.flat[array.size // 2 : array.size // 2 + _TEST_BLOCK_SIZE // array.itemsize + 1].tobytes()
    return len(zlib.compress(block, 1)) < 0.75 * len(block)


def read_archive(path: FilePath, max_version: int) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Return the JSON and the arrays of a file whose version is at most `max_version`."""
    with Path(path).open("rb") as file:
        try:
            archive = ZipFile(file)
        except BadZipFile, NotImplementedError, OSError, ValueError:
            raise _build_format_error(path) from None
        manifest = _read_manifest(archive, path, max_version)
        with report_damage(path):
            return manifest, [_read_array(archive, index) for index in range(manifest["arrays"])]


def _read_manifest(archive: ZipFile, path: FilePath, max_version: int) -> dict[str, Any]:
    if _MANIFEST not in archive.namelist():
        raise _build_format_error(path)
    if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
        raise ValueError(f"{str(path)!r} unpacks to more than the limit of {MAX_MODEL_BYTES >> 30} GB.")
    with report_damage(path):
        manifest = json.loads(archive.read(_MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _build_format_error(path)
    if manifest.get("version") not in range(1, max_version + 1):
        raise ValueError(
            f"{str(path)!r} has format version {manifest.get('version')!r}, and this release reads up to "
            f"{max_version}. It is from a newer release: upgrade bayes-nb."
        )
    return manifest


def _read_array(archive: ZipFile, index: int) -> np.ndarray:
    with archive.open(f"arrays/{index}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is tested only at the end
            raise ValueError(f"array {index} is longer than its header declares")
    return array


def _build_format_error(path: FilePath) -> ValueError:
    return ValueError(f"{str(path)!r} is not a bayes-nb model file, or it is truncated.")


@contextmanager
def report_damage(path: FilePath) -> Iterator[None]:
    """Report any exception while a model is built from `path` as a ValueError for a damaged file."""
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"The model file {str(path)!r} is damaged ({cause}).") from error
