"""The `runs` command as a function: lists the runs in a folder, and deletes the checkpoints of finished ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from rlrun.api import pass_on_warnings
from rlrun.config.settings import Settings
from rlrun.errors import UserError
from rlrun.experiments.results import find_folders, read_json
from rlrun.records import Finding, Listener, Notice
from rlrun.store import archive
from rlrun.store.checkpoints import checkpoint_files, drop_checkpoints, saved_steps
from rlrun.store.logger import read_metrics
from rlrun.store.origin import origin_of
from rlrun.store.run_folder import RUNS, RunFolder
from rlrun.system.files import PathLike

SORT_KEYS = ("started", "run", "task", "state", "steps", "best_return", "checkpoint_bytes")
State = Literal["running", "finished", "interrupted", "failed", "damaged"]


@dataclass
class ListedRun:
    run: str
    task: str | None = None
    state: State = "damaged"
    steps: int | None = None
    best_return: float | None = None
    started: str | None = None  # in ISO 8601
    checkpoint_bytes: int = 0
    diagnosis: list[Finding] = field(default_factory=list)
    error: str | None = None  # why the run failed, or what is damaged


@dataclass(frozen=True)
class RunsResult:
    runs: list[ListedRun]
    pruned: list[str] | None = None
    freed_bytes: int | None = None


class _Summary(msgspec.Struct):
    steps: int = 0
    stopped: str | None = None
    best_return: float | None = None
    diagnosis: list[Finding] = []


class _Unfinished(msgspec.Struct):
    error: str | None = None


def runs(
    folder: PathLike | None = None,
    *,
    sort: str = "started",
    prune: bool = False,
    confirm: Callable[[list[ListedRun]], bool] = lambda _: True,
    listener: Listener = pass_on_warnings,
) -> RunsResult:
    """List the runs in a folder, by default runs/. `prune` deletes finished runs' checkpoints if `confirm` agrees."""
    if sort not in SORT_KEYS:
        raise UserError(f"--sort: got {sort!r}; expected one of {', '.join(SORT_KEYS)}")
    if folder is not None and not Path(folder).is_dir():
        raise UserError(f"{folder} is not a folder")
    folders = map(RunFolder, find_folders(RUNS if folder is None else Path(folder), _is_run))
    listed = _sorted([_describe(run, run.is_locked()) for run in folders], sort)
    if not prune:
        return RunsResult(listed)
    chosen = [run for run in listed if run.state == "finished" and run.checkpoint_bytes]
    freed = {run.run: _prune(run, listener) for run in chosen} if chosen and confirm(chosen) else {}
    return RunsResult(listed, [name for name, size in freed.items() if size], sum(freed.values()))


def _is_run(path: Path) -> bool:
    """It takes two of a run's files, since any project may hold a config.yaml or a folder of checkpoints."""
    run = RunFolder(path)
    own = (run.weights(last=False), run.weights(last=True), path / "metrics.jsonl", run.unfinished)
    return any(map(Path.exists, own)) and sum(map(Path.exists, (*own, run.config, run.checkpoints))) > 1


def _describe(folder: RunFolder, is_running: bool) -> ListedRun:
    """Reads a run's row of the list. A damaged run shows the fields that could be read."""
    run = ListedRun(str(folder.path))
    try:
        run.started = origin_of(folder).started.isoformat()
        run.checkpoint_bytes = sum(path.stat().st_size for path in checkpoint_files(folder.checkpoints))
        run.task = _task_of(folder)
        _read_progress(run, folder)
    except (UserError, OSError) as error:
        run.state = "damaged"
        run.error = str(error)
    if is_running:  # Its files may come and go while they are read.
        run.state = "running"
        run.error = None
        run.diagnosis = []
    return run


def _task_of(folder: RunFolder) -> str:
    """Names the environment or the data. The config is not checked, so that a run of a later version is listed too."""
    if not folder.config.is_file():
        raise UserError(f"{folder.config} is missing")
    match Settings(folder.config).values:
        case {"data": {"path": paths}}:
            return ", ".join(map(str, paths)) if isinstance(paths, list) else str(paths)
        case {"env": {"id": str(name)}} | {"env": {"factory": str(name)}}:
            return name
    raise UserError(f"{folder.config} names neither an environment nor data")


def _read_progress(run: ListedRun, folder: RunFolder) -> None:
    rows = read_metrics(folder.path / "metrics.jsonl")
    summary = read_json(folder.summary, _Summary) or _Summary()
    unfinished = read_json(folder.unfinished, _Unfinished)
    try:
        run.steps = max(summary.steps, *saved_steps(folder.checkpoints), *(int(row["step"]) for row in rows[-1:]), 0)
        evaluations = [float(row["eval_return"]) for row in rows if "eval_return" in row]
    except (TypeError, ValueError) as problem:
        raise UserError(f"{folder.path / 'metrics.jsonl'}: damaged ({problem})") from None
    # The summary is out of date if a later command trained further, or has not ended.
    is_current = summary.stopped is not None and run.steps == summary.steps and unfinished is None
    if is_current:
        run.best_return = summary.best_return
        run.diagnosis = summary.diagnosis
    else:
        run.best_return = max(evaluations, default=None)
    run.error = unfinished.error if unfinished else None
    run.state = "failed" if run.error else "finished" if is_current and summary.stopped != "signal" else "interrupted"


def _sorted(found: list[ListedRun], key: str) -> list[ListedRun]:
    """Names go from A to Z, and figures and times from the highest down. Runs that lack the key come last."""

    def order(run: ListedRun) -> str | float:
        value: str | float = getattr(run, key)
        return datetime.fromisoformat(str(value)).timestamp() if key == "started" else value

    known = [run for run in found if getattr(run, key) is not None]
    known.sort(key=order, reverse=key not in ("run", "task", "state"))
    return known + [run for run in found if getattr(run, key) is None]


def _prune(run: ListedRun, listener: Listener) -> int:
    """Returns the bytes freed. The state is read again under the lock, as the run may have been resumed since."""
    folder = RunFolder(Path(run.run))
    try:
        with folder.locked():
            if (now := _describe(folder, is_running=False)).state != "finished":
                raise UserError(f"it is {now.state} now")
            for last in (False, True):  # If the weights are lost, the checkpoint has the only copy.
                archive.load(folder.weights(last), "weights")
            drop_checkpoints(folder.checkpoints)
    except (UserError, OSError) as error:
        listener(Notice(f"{run.run} keeps its checkpoints: {error}", is_warning=True))
        return 0
    freed = run.checkpoint_bytes
    run.checkpoint_bytes = 0
    return freed
