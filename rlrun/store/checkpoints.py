"""A run's checkpoints: the newest, and the one before it in case that one is damaged."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from rlrun.errors import DamagedFileError, UserError
from rlrun.records import Listener, Notice
from rlrun.records.state import Checkpoint
from rlrun.store import archive
from rlrun.store.migrations import REPLAY_OBSERVATIONS
from rlrun.system.files import is_leftover, retrying, writing_to

KEPT = 2
_NAME = "step-" + "[0-9]" * 12


def save_checkpoint(folder: Path, step: int, state: Checkpoint) -> None:
    path = folder / f"step-{step:012d}.safetensors"
    with writing_to(folder):
        folder.mkdir(exist_ok=True)
        _delete(list(filter(is_leftover, folder.iterdir())))
        archive.save(path, "checkpoint", state)
        _delete(_newest_first(folder)[KEPT:])


def checkpoint_files(folder: Path) -> list[Path]:
    """Gives the files that rlrun put into the folder, the newest checkpoint last. Any other file is the user's."""
    return [*folder.glob(".partial-step-*"), *sorted(folder.glob(f"{_NAME}.damaged")), *_newest_first(folder)[::-1]]


def saved_steps(folder: Path) -> list[int]:
    return [int(path.stem.removeprefix("step-")) for path in _newest_first(folder)]


def drop_checkpoints(folder: Path) -> None:
    for path in checkpoint_files(folder):
        retrying(path.unlink)
    with suppress(OSError):  # It holds a file of the user's.
        folder.rmdir()


def has_checkpoint(folder: Path) -> bool:
    return bool(_newest_first(folder))


def load_checkpoint(folder: Path, listener: Listener) -> Checkpoint | None:
    """Loads the newest whole checkpoint, if there is any. Damaged ones are set aside once another has loaded."""
    damaged: dict[Path, DamagedFileError] = {}
    for path in _newest_first(folder):
        try:
            state = archive.load(path, "checkpoint", REPLAY_OBSERVATIONS)
        except DamagedFileError as error:
            damaged[path] = error
            continue
        for bad, problem in damaged.items():
            listener(Notice(f"{problem}; continuing from {path.name}", is_warning=True))
            with writing_to(bad):
                retrying(partial(bad.replace, bad.with_suffix(".damaged")))
        return cast(Checkpoint, state)
    if damaged:
        problems = "; ".join(map(str, damaged.values()))
        raise UserError(f"no checkpoint can be used: {problems}. train.init_from starts a new run from the weights")
    return None


def _delete(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # Windows refuses while a reader holds the file. The next save tries again.
            path.unlink()


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{_NAME}.safetensors"), reverse=True)
