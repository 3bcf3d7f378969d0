"""Nested state in one safetensors file: arrays as tensors, the rest as JSON, under one checksum. No pickle."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from rlrun.errors import DamagedFileError, UserError
from rlrun.records import Array, State
from rlrun.store.files import replacing

FORMAT_VERSION = 1


def save(path: Path, kind: str, state: State) -> None:
    arrays: dict[str, Array] = {}
    header = {"format": FORMAT_VERSION, "kind": kind, "state": _without_arrays(state, "", arrays)}
    header["checksum"] = _checksum(header, arrays)
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors would leave the file readable by its owner alone
        # One entry, because safetensors writes several in a random order.
        save_file(arrays, partial, {"rlrun": json.dumps(header)})
        partial.chmod(usual_mode)


def load(path: Path, kind: str) -> State:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["rlrun"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        is_whole = header.pop("checksum") == _checksum(header, arrays)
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
    state: State = header["state"]
    for name, array in arrays.items():
        *parents, last = name.split("/")
        holder = state
        for parent in parents:
            holder = holder[parent]
        holder[last] = array
    return state


def _without_arrays(state: State, prefix: str, arrays: dict[str, Array]) -> State:
    rest: State = {}
    for name, value in state.items():
        if isinstance(value, np.ndarray):
            arrays[prefix + name] = np.ascontiguousarray(value)
        else:
            rest[name] = _without_arrays(value, f"{prefix}{name}/", arrays) if isinstance(value, dict) else value
    return rest


def _checksum(header: dict[str, Any], arrays: dict[str, Array]) -> int:
    """The same in every format version, so that damage is never taken for a later version."""
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).data, checksum)
    return checksum
