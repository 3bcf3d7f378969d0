"""Reads run folders and sweep folders into the entries of a report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.config.schema import Config
from rlrun.errors import UserError
from rlrun.experiments.results import (
    SharedFinding,
    config_of,
    find_folders,
    is_trained,
    mean_info,
    read_json,
    shared_findings,
    summary_of,
)
from rlrun.experiments.settings import differing
from rlrun.experiments.sweeps.folder import POINT_FILE, SweepFolder, runs_in
from rlrun.experiments.tuning.study import STUDY_FILE, Study, StudyFolder
from rlrun.records import flattened
from rlrun.store.logger import read_metrics
from rlrun.store.run_folder import RunFolder


@dataclass
class Run:
    path: Path
    config: Config
    rows: list[dict[str, Any]]  # These are the rows of metrics.jsonl, and then a game's ratings.
    summary: dict[str, Any]
    is_finished: bool
    value: float | None = None  # The figure of the run's final evaluation.
    info: dict[str, float] = field(default_factory=dict)  # That evaluation's `success` and keys of `log.info`.


@dataclass
class Entry:
    """One row of a report. Its runs differ only in their seeds."""

    label: str
    runs: list[Run]

    @property
    def config(self) -> Config:
        return self.runs[0].config

    @property
    def values(self) -> list[float]:
        return [run.value for run in self.runs if run.value is not None]

    @property
    def diagnosis(self) -> list[SharedFinding]:
        return shared_findings({run.config.seed: run.summary for run in self.runs if run.is_finished})

    @property
    def info(self) -> dict[str, float]:
        return mean_info([run.info for run in self.runs if run.value is not None])


def read_entries(sources: Sequence[Path]) -> tuple[list[Entry], dict[Path, Study]]:
    """Each source is a run, a sweep, a study or a folder with those in it. A study's entries are its finalists."""
    distinct = list({found.resolve(): found for source in sources for found in _runs_and_sweeps(source)}.values())
    studies = {path: study for path in distinct if (study := StudyFolder(path).read())}
    sweeps = [source for source in distinct if not RunFolder(source).config.is_file()]
    entries = [entry for sweep in sweeps for entry in _of_sweep(sweep, is_alone=len(distinct) == 1)]
    for path, study in studies.items():
        for name, paths in (pair for pair in study.finalists.items() if pair[1]):
            entries.append(
                Entry(name if len(distinct) == 1 else f"{path} {name}", [_read_run(path / run) for run in paths])
            )
    known = {*(run.path.resolve() for entry in entries for run in entry.runs), *map(Path.resolve, sweeps)}
    for runs in _by_settings([_read_run(source) for source in distinct if source.resolve() not in known]):
        entries.append(Entry(", ".join(str(run.path) for run in runs), runs))
    if not entries and not any(study.trials for study in studies.values()):
        raise UserError(f"{', '.join(map(str, sweeps))}: no trial has started")
    return entries, studies


def _runs_and_sweeps(source: Path) -> list[Path]:
    if found := list(find_folders(source, _is_reportable)) or ([source] if RunFolder(source).config.is_file() else []):
        return found
    cause = "no folder in it is one either" if source.is_dir() else "there is no such folder"
    raise UserError(f"{source} is neither a run nor a sweep: {cause}")


def _is_reportable(folder: Path) -> bool:
    """A config.yaml alone does not make a run, since a project's folder may hold one."""
    is_run = RunFolder(folder).config.is_file() and (folder / "metrics.jsonl").is_file()
    return is_run or (folder / STUDY_FILE).is_file() or any(folder.glob(f"*/{POINT_FILE}"))


def _of_sweep(path: Path, is_alone: bool) -> list[Entry]:
    entries = []
    for folder, point in SweepFolder(path).points().items():
        label = point.label if is_alone and point.label else f"{path} {point.label}".rstrip()
        entries += [Entry(label, runs) for runs in _by_settings([_read_run(run) for run in runs_in(folder)])]
    return entries


def _by_settings(runs: list[Run]) -> list[list[Run]]:
    """Groups runs with equal settings. A repeated seed starts another group, since it is no new evidence."""
    groups: list[list[Run]] = []
    for run in sorted(runs, key=lambda run: (not run.is_finished, run.config.seed)):
        for group in groups:
            is_new = all(other.config.seed != run.config.seed for other in group)
            if is_new and not differing([group[0].config, run.config]):
                group.append(run)
                break
        else:
            groups.append([run])
    return [sorted(group, key=lambda run: run.config.seed) for group in groups]


def _read_run(path: Path) -> Run:
    rows = list(map(flattened, read_metrics(path / "metrics.jsonl")))
    summary = summary_of(path)
    was_resumed_since = bool(rows) and rows[-1]["step"] > summary.get("steps", 0)
    ratings = read_json(RunFolder(path).ratings, list[dict[str, float]]) or []
    return Run(path, config_of(path), [*rows, *ratings], summary, is_trained(path) and not was_resumed_since)
