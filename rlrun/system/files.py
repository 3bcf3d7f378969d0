"""Safe writes, which leave either the old file or the whole new one, and leave other people's files alone."""

import errno
import mmap
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from rlrun.errors import RunError, UserError

PathLike = str | os.PathLike[str]
RETRY_SECONDS = (0.01, 0.04, 0.15, 0.3, 0.5)


class WriteError(RunError):
    """One of rlrun's own files could not be written."""


def path_list(paths: PathLike | Sequence[PathLike]) -> list[str]:
    """Lets a function that takes a list of paths take a single path as well."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def retrying(action: Callable[[], object]) -> None:
    """Windows refuses to change a file that another program has open. Most readers let go within a second."""
    for seconds in RETRY_SECONDS:
        with suppress(PermissionError):
            action()
            return
        time.sleep(seconds)
    action()


def refuse_foreign_file(path: Path, *marks: bytes) -> None:
    """Raises if `path` exists, unless it is an empty file or holds one of the marks that rlrun puts in such files."""
    try:
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            return
        if path.is_file():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
                if any(contents.find(mark) >= 0 for mark in marks):
                    return
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    raise UserError(f"{path} exists and lacks rlrun's mark, so it is not overwritten; delete it or name another file")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns a failure of the block into an error that names `path`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise write_error(path, error) from error


def write_error(path: Path, error: BaseException | None) -> RunError:
    cause = getattr(error, "strerror", None) or error
    is_locked = isinstance(error, PermissionError)
    advice = "close any program that has it open, such as Excel," if is_locked else "free some disk space"
    return WriteError(f"cannot write {path}: {cause}; {advice} and check the folder's rights")


def is_disk_fault(error: BaseException | None) -> bool:
    """Says whether the cause is a full disk, in rlrun's code or the user's, or a file that rlrun cannot write."""
    if error is None:
        return False
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return is_full or isinstance(error, WriteError) or is_disk_fault(error.__cause__ or error.__context__)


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
            retrying(lambda: partial.replace(path))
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
        retrying(lambda: path.rename(old))
        retrying(lambda: new.rename(path))
        shutil.rmtree(old, ignore_errors=True)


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
