"""Nested state in one safetensors file: arrays as tensors, the rest as JSON, under one checksum. No pickle."""

import json
import math
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from rlrun.errors import DamagedFileError, UserError
from rlrun.records import Array, DiskArray, StateDict
from rlrun.store.migrations import FORMAT_VERSION, migrate
from rlrun.system.files import replacing

_PIECE = 1 << 20

Contents = tuple[np.dtype[Any], tuple[int, ...], Iterable[bytes | memoryview]]


def save(path: Path, kind: str, state: Mapping[str, Any]) -> None:
    arrays: dict[str, Array] = {}
    header = {"format": FORMAT_VERSION, "kind": kind, "state": _without_arrays(state, "", arrays)}
    header["checksum"] = _checksum(header, {name: _in_memory(array) for name, array in arrays.items()})
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors would leave the file readable by its owner alone
        # One entry, because safetensors writes several in a random order.
        save_file(arrays, partial, {"rlrun": json.dumps(header)})
        partial.chmod(usual_mode)


def load(path: Path, kind: str, left_on_disk: Collection[str] = ()) -> StateDict:
    """Gives the contents in today's format.

    The arrays named in `left_on_disk` are checked like the others, and come as a `DiskArray`.
    """
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["rlrun"])
            arrays = {name: file.get_tensor(name) for name in set(file.keys()).difference(left_on_disk)}
            contents = {name: _in_memory(array) for name, array in arrays.items()}
            for name in set(file.keys()).intersection(left_on_disk):
                dtype = file.get_slice(name)[:0].dtype
                arrays[name] = stored = _locate(path, name)
                contents[name] = dtype, stored.shape, _pieces(stored, dtype)
        is_whole = header.pop("checksum") == _checksum(header, contents)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error}") from None
    except (SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedFileError(f"{path}: damaged, or not written by rlrun ({error})") from None
    if not is_whole:
        raise DamagedFileError(f"{path}: damaged (its checksum does not match)")
    if header["format"] > FORMAT_VERSION:
        raise UserError(f"{path}: has format {header['format']}, and this rlrun reads {FORMAT_VERSION}; upgrade rlrun")
    if header["kind"] != kind:
        raise UserError(f"{path}: is a {header['kind']} file, not a {kind} file")
    state: StateDict = header["state"]
    for name, array in arrays.items():
        *parents, last = name.split("/")
        holder = state
        for parent in parents:
            holder = holder[parent]
        holder[unquote(last)] = array
    return migrate(state, kind, header["format"])


def format_of(path: Path) -> int | None:
    """Gives the format that a file states, or None if it cannot be read."""
    try:
        with safe_open(path, "numpy") as file:
            return int(json.loads((file.metadata() or {})["rlrun"])["format"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        return None


def _without_arrays(state: Mapping[str, Any], prefix: str, arrays: dict[str, Array]) -> StateDict:
    rest: StateDict = {}
    for name, value in state.items():
        if isinstance(value, np.ndarray):
            # A user's torso may have a slash in a weight's name, and buffers without an axis.
            arrays[prefix + name.replace("%", "%25").replace("/", "%2F")] = np.asarray(value, order="C")
        else:
            rest[name] = _without_arrays(value, f"{prefix}{name}/", arrays) if isinstance(value, dict) else value
    return rest


def _locate(path: Path, name: str) -> DiskArray:
    """Finds an array's bytes in the file. safetensors would map them, which counts as a second copy in memory."""
    with path.open("rb") as file:
        entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        return DiskArray(path, file.tell() + entry["data_offsets"][0], tuple(entry["shape"]))


def _in_memory(array: Array) -> Contents:
    return array.dtype, array.shape, [array.reshape(-1).data]


def _pieces(stored: DiskArray, dtype: np.dtype[Any]) -> Iterator[bytes]:
    size = math.prod(stored.shape) * dtype.itemsize
    with stored.path.open("rb") as file:
        file.seek(stored.offset)
        for start in range(0, size, _PIECE):
            yield file.read(min(_PIECE, size - start))


def _checksum(header: dict[str, Any], contents: dict[str, Contents]) -> int:
    """The checksum is computed alike in every format version, so that damage is never taken for a later version."""
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, (dtype, shape, pieces) in sorted(contents.items()):
        checksum = zlib.crc32(f"{name} {dtype.name} {shape}".encode(), checksum)
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
    return checksum
