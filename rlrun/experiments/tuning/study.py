"""A tuning folder: study.json with the search and its trials, their run folders, and the runs on fresh seeds."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from rlrun.config.resolve import resolve
from rlrun.config.schema import Config
from rlrun.config.settings import Settings
from rlrun.errors import UserError
from rlrun.experiments.executors.local import GRACE_SECONDS
from rlrun.experiments.pruning import Curve, progress
from rlrun.experiments.results import read_json
from rlrun.experiments.settings import ABSENT, changes
from rlrun.experiments.statistics import rounded
from rlrun.experiments.sweeps.folder import SweepFolder, holds_files
from rlrun.experiments.tuning.search import Choices, Range
from rlrun.store.migrations import migrate_curve_steps, migrate_recorded_config, migrate_search
from rlrun.store.run_folder import RunFolder
from rlrun.system.files import make_folder, write_text

STUDY_FILE = "study.json"
START = "starting config"


class SearchTrial(Struct):
    """One proposal, and how its run went. A trial that a signal, a kill or a full disk cut short stays "running"."""

    number: int
    overrides: dict[str, Any]
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    steps: int = 0
    seconds: float = 0
    curve: list[float] = field(default_factory=list)  # The evaluations during training.
    value: float | None = None  # The final evaluation of a complete trial.
    error: str | None = None
    curve_steps: list[int] = field(default_factory=list)  # The step of each evaluation.

    @property
    def name(self) -> str:
        return f"trial {self.number}"

    @property
    def evaluations(self) -> Curve:
        return dict(zip(migrate_curve_steps(self.curve, self.curve_steps, self.steps), self.curve, strict=True))

    def set_evaluations(self, curve: Curve) -> None:
        self.curve_steps = list(curve)
        self.curve = list(curve.values())

    def merit(self) -> tuple[float, ...]:
        """The sort key. Complete trials are highest, then pruned ones by how long they lasted, and then failed ones."""
        if self.value is not None:
            return 2, rounded(self.value), -regret(self.value, self.evaluations)
        return (1, self.steps, *progress(self.curve)) if self.state == "pruned" else (0,)


def regret(value: float, curve: Curve) -> float:
    """The area between a run's evaluations and its final figure. It is smaller for a run that learned sooner."""
    return sum((rounded(value) - rounded(curve[step])) * (step - before) for before, step in pairwise([0, *curve]))


class Study(Struct):
    """The contents of study.json."""

    config: dict[str, Any]  # The starting config, resolved.
    search: dict[str, Range | Choices]
    episodes: int | None
    trials: list[SearchTrial] = field(default_factory=list)
    finalists: dict[str, list[str]] = field(default_factory=dict)  # Their runs' relative paths, the winner's first.

    @property
    def start(self) -> Config:
        return resolve(Settings(migrate_recorded_config(self.config)))

    @property
    def has_only_failed(self) -> bool:
        return bool(self.trials) and all(trial.state == "failed" for trial in self.trials)

    def ranked(self) -> list[SearchTrial]:
        """Gives the trials that have ended, the best first."""
        return sorted((trial for trial in self.trials if trial.state != "running"), key=SearchTrial.merit, reverse=True)

    def ranks(self) -> list[float]:
        """Gives each rank of `ranked`, from 1. Equal trials share the mean of their ranks."""
        from scipy.stats import rankdata

        merits = [trial.merit() for trial in self.ranked()]
        return [float(rank) for rank in rankdata([merits.index(merit) for merit in merits])]


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def best(self) -> Path:
        return self.path / "best.yaml"

    @property
    def final(self) -> SweepFolder:
        return SweepFolder(self.path / "final")

    def run_of(self, trial: SearchTrial) -> Path:
        return self.path / "trials" / f"{trial.number:03}"

    def read(self) -> Study | None:
        return read_json(self.path / STUDY_FILE, Study, "put it back as it was, or name another --out")

    def save(self, study: Study) -> None:
        write_text(self.path / STUDY_FILE, json.dumps(msgspec.to_builtins(study), indent=1) + "\n")

    def continued(self, new: Study) -> Study:
        """Gives the folder's study, or `new` if it has none. Raises unless the two have the same settings."""
        if self.path.is_file() or (old := self.read()) is None:
            if holds_files(self.path):
                raise UserError(f"{self.path} exists and is not a tuning folder; name a new one with --out")
            return new
        changed = changes(old.start, new.start)
        changed["seed"] = [str(study.start.seed) for study in (old, new)]
        changed["--episodes"] = [str(study.episodes or ABSENT) for study in (old, new)]
        searches = migrate_search(old.search, new.search), new.search
        for key in searches[0] | searches[1]:
            changed[f"the search of {key}"] = [str(search.get(key, ABSENT)) for search in searches]
        if listed := [f"{key} is {was} there and {now} here" for key, (was, now) in changed.items() if was != now]:
            raise UserError(f"{self.path} was tuned with other settings: {'; '.join(listed)}. Name another --out")
        return old

    @contextmanager
    def opened(self, new: Study) -> Iterator[Study]:
        """Makes and locks the folder. A study whose every trial failed starts anew, as the cause may be fixed."""
        make_folder(self.path)
        with RunFolder(self.path).locked():
            if (study := self.continued(new)).has_only_failed:
                shutil.rmtree(self.path / "trials", ignore_errors=True)
                study = new
            for run in (self.run_of(trial) for trial in study.trials if trial.state == "running"):
                if run.is_dir():  # The trials of a command that was killed may still be saving.
                    with RunFolder(run).locked(wait_seconds=2 * GRACE_SECONDS):
                        pass
            self.save(study)
            yield study
