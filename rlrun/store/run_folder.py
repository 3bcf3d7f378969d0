"""Finding, making and locking the folder of a run."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from rlrun.errors import RunError, UserError
from rlrun.store.archive import format_of
from rlrun.store.checkpoints import checkpoint_files
from rlrun.store.logger import EPISODE_COLUMNS
from rlrun.system.files import PathLike as PathLike
from rlrun.system.files import is_leftover

RUNS = Path("runs")
LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, and the paths of the files in it."""

    path: Path
    _given: Path | None = None

    @property
    def as_given(self) -> Path:
        """The path as the user wrote it, for results and messages."""
        return self._given or self.path

    @contextmanager
    def anchored(self) -> Iterator[Self]:
        """Yields the same folder by its absolute path, which stays right if the working directory changes.

        An error from the block names the folder's files as the user would.
        """
        path = self.path.absolute()
        try:
            yield type(self)(path, self.as_given)
        except RunError as error:
            error.args = (str(error).replace(f"{path}{os.sep}", f"{self.as_given}{os.sep}"),)
            raise

    @classmethod
    def find(cls, run: PathLike | None) -> Self:
        """Returns the run `run`, or without one the run under runs/ that was last started or resumed."""
        if run is None:
            configs = list(RUNS.rglob("config.yaml"))
            if not configs:
                raise UserError(f"there is no run under {RUNS.resolve()}; name one, or start one with `rlrun train`")
            return cls(max(configs, key=lambda config: (config.stat().st_mtime_ns, config)).parent)
        folder = cls(Path(run))
        if not folder.config.is_file():
            cause = "it has no config.yaml" if folder.path.is_dir() else "there is no such folder"
            raise UserError(f"{run} is not a run: {cause}")
        return folder

    @classmethod
    def create(cls, out: PathLike | None, name: str) -> Self:
        """Makes the folder `out`, or without one a folder under runs/ that is named after `name` and the time."""
        try:
            if out is not None:
                refuse_unless_empty(out)
                Path(out).mkdir(parents=True, exist_ok=True)
                return cls(Path(out))
            RUNS.mkdir(exist_ok=True)
            stem = re.sub(r"[^\w.-]+", "-", name) + datetime.now().strftime("-%Y%m%d-%H%M%S")
            path = RUNS / stem
            numbers = count(2)
            while True:
                with suppress(FileExistsError):
                    path.mkdir()
                    return cls(path)
                path = RUNS / f"{stem}-{next(numbers)}"
        except OSError as error:
            raise UserError(f"cannot make the run folder {out or RUNS}: {error.strerror}") from None

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def ratings(self) -> Path:
        return self.path / "ratings.json"

    @property
    def game_log(self) -> Path:
        return self.path / "game.log"

    @property
    def unfinished(self) -> Path:
        """Exists from the start of a command until it has written its summary."""
        return self.path / "unfinished.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def weights(self, last: bool) -> Path:
        return self.path / ("last.safetensors" if last else "best.safetensors")

    def format_of_weights(self) -> int | None:
        """Gives the format that its weights or checkpoints state. Before format 3, config.yaml stated none."""
        files = [self.weights(last=True), self.weights(last=False), *checkpoint_files(self.checkpoints)[::-1]]
        return next(filter(None, map(format_of, files)), None)

    def results(self) -> list[str]:
        """Names all that the folder holds beyond what a run writes before its first step."""
        empty_sizes = {"metrics.jsonl": 0, "episodes.csv": len(",".join(EPISODE_COLUMNS)) + 1}
        return sorted(
            entry.name
            for entry in self.path.iterdir()
            if entry.name not in (LOCK, "tensorboard")
            and entry not in (self.config, self.unfinished, self.checkpoints, self.game_log)
            and not (is_leftover(entry) or entry.lstat().st_size <= empty_sizes.get(entry.name, -1))
        )

    @contextmanager
    def locked(self, wait_seconds: float = 0.2) -> Iterator[None]:
        """Keeps other trainers out. The system drops the lock when its process ends, however it ends."""
        lock = FileLock(self.path / LOCK)
        try:
            lock.acquire(timeout=wait_seconds)  # `is_locked` holds it for a moment
        except Timeout:
            raise UserError(f"{self.path} is being trained by another process; stop that one first") from None
        except OSError as error:
            raise UserError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()

    def is_locked(self) -> bool:
        """Says whether a process is training here. It is false where this user may not open the lock."""
        try:
            if (self.path / LOCK).exists():
                with FileLock(self.path / LOCK).acquire(timeout=0.05, poll_interval=0.01):
                    pass
        except OSError as error:
            return isinstance(error, Timeout)
        return False


def refuse_unless_empty(out: PathLike, advice: str = "name a new one, or continue it with `rlrun resume`") -> None:
    path = Path(out)
    # A run that was killed before its first write leaves only a lock and partial files, which do not count.
    if path.exists() and not (path.is_dir() and all(is_leftover(one) or one.name == LOCK for one in path.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder; {advice}")


def find_weights(source: PathLike | None, last: bool) -> Path:
    """Returns `source` if it is a file, and otherwise the best or last weights of that run."""
    if source is not None and Path(source).is_file():
        return Path(source)
    path = RunFolder.find(source).weights(last)
    if not path.is_file():
        raise UserError(f"{path} does not exist; `rlrun resume` writes it again from the checkpoint")
    return path
