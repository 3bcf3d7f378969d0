"""Reads run folders and sweep folders into the entries of a report."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlrun.config.schema import Config
from rlrun.errors import UserError
from rlrun.experiments.results import config_of, is_trained, summary_of
from rlrun.experiments.settings import differing
from rlrun.experiments.sweeps.folder import SweepFolder, runs_in
from rlrun.store.run_folder import RunFolder


@dataclass
class Run:
    path: Path
    config: Config
    rows: list[dict[str, Any]]
    summary: dict[str, Any]
    is_finished: bool
    value: float | None = None  # The figure of the run's final evaluation.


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


def read_entries(sources: Sequence[Path]) -> list[Entry]:
    """A run that is named twice, or beside its sweep, counts once."""
    distinct = {source.resolve(): source for source in sources}.values()
    sweeps = [source for source in distinct if not RunFolder(source).config.is_file()]
    entries = [entry for sweep in sweeps for entry in _of_sweep(sweep, is_alone=len(distinct) == 1)]
    known = {*(run.path.resolve() for entry in entries for run in entry.runs), *map(Path.resolve, sweeps)}
    for runs in _by_settings([_read_run(source) for source in distinct if source.resolve() not in known]):
        entries.append(Entry(", ".join(str(run.path) for run in runs), runs))
    return entries


def _of_sweep(path: Path, is_alone: bool) -> list[Entry]:
    if not (points := SweepFolder(path).points()):
        cause = "it has no config.yaml and no grid points" if path.is_dir() else "there is no such folder"
        raise UserError(f"{path} is neither a run nor a sweep: {cause}")
    entries = []
    for folder, point in points.items():
        label = point.label if is_alone and point.label else f"{path} {point.label}".rstrip()
        entries += [Entry(label, runs) for runs in _by_settings([_read_run(run) for run in runs_in(folder)])]
    if not entries:
        raise UserError(f"{path}: no trial of this sweep has started")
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
    rows, summary = _read_metrics(path / "metrics.jsonl"), summary_of(path)
    was_resumed_since = bool(rows) and rows[-1]["step"] > summary.get("steps", 0)
    return Run(path, config_of(path), rows, summary, is_trained(path) and not was_resumed_since)


def _read_metrics(path: Path) -> list[dict[str, Any]]:
    rows, text = [], path.read_bytes() if path.exists() else b""
    for number, line in enumerate(text.split(b"\n")[:-1], 1):  # The last line is empty, or still being written.
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not (isinstance(row, dict) and {"step", "seconds"} <= row.keys()):
            raise UserError(f"{path}, line {number}: damaged; expected JSON with `step` and `seconds`")
        rows.append(row)
    return rows
