"""Atomic writes, which leave either the old file or the whole new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from rlrun.errors import RunError, UserError


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns a failure of the block into an error that names `path`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RunError(f"cannot write {path}: {cause}; check the disk's free space and the folder's rights") from error


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yields a hidden path to write to. Once the block ends, that file takes the place of `path`.

    With `sync`, the file is on the disk by then and survives a power cut.
    """
    partial = path.with_name(f".partial-{path.name}")
    try:
        with writing_to(path):
            yield partial
            if sync:
                _sync(partial, os.O_RDWR)
            partial.replace(path)
            if sync and os.name == "posix":
                _sync(path.parent, os.O_RDONLY)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yields a hidden path at which to build a folder. The old folder is deleted only once the new one is whole."""
    new, old = path.with_name(f".partial-{path.name}"), path.with_name(f".old-{path.name}")
    with writing_to(path):
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
        yield new
        path.mkdir(exist_ok=True)
        path.rename(old)
        new.rename(path)
        shutil.rmtree(old)


def make_folder(path: Path) -> None:
    """Makes a folder that the user named, with its parents."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {path}: {error.strerror}") from None


def is_leftover(path: Path) -> bool:
    """Says whether a killed write left this file behind. safetensors has a temporary file of its own."""
    return path.name.startswith((".partial-", ".tmp"))


def write_bytes(path: Path, contents: bytes, sync: bool = True) -> None:
    with replacing(path, sync) as partial:
        partial.write_bytes(contents)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
