"""Writes that leave either the old file or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from rlrun.errors import RunError


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RunError(f"cannot write {path}: {cause}; check the disk's free space and the folder's rights") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. Once the block ends, that file is synced and takes the place of `path`."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        with writing_to(path):
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
            _sync_folder(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


def is_leftover(path: Path) -> bool:
    """Of a write that a kill cut short. safetensors has a temporary file of its own."""
    return path.name.startswith((".partial-", ".tmp"))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
