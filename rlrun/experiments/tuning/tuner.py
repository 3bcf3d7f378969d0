"""The two stages of tuning: the search, and the comparison of its best few with the starting config."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low
from time import monotonic

from msgspec.structs import replace

from rlrun.config.resolve import to_yaml
from rlrun.errors import ConfigError, RunError
from rlrun.experiments.events import Failure, SearchTrialEnded, SweepEvent, SweepListener, SweepStarted, TrialEnded
from rlrun.experiments.executors.jobs import Evaluated, Executor, Job, JobEnded, run_jobs
from rlrun.experiments.pruning import Cutoffs, cutoffs_from
from rlrun.experiments.results import evaluations_of, final_of, summary_of
from rlrun.experiments.sweeps.grid import Grid, Point
from rlrun.experiments.sweeps.trials import cut_short, relayed, run_trials
from rlrun.experiments.tuning.finalists import FINALISTS, fresh_runs
from rlrun.experiments.tuning.sampler import propose
from rlrun.experiments.tuning.study import SearchTrial, Study, StudyFolder
from rlrun.records import Notice, Progress
from rlrun.store.checkpoints import drop_checkpoints
from rlrun.store.run_folder import RunFolder
from rlrun.system.stopping import StopRequest


@dataclass
class Tuner:
    study: Study
    folder: StudyFolder
    plan: Grid  # Its one point is the starting config.
    executor: Executor
    slots: int
    seeds: int
    prunes: bool
    seconds: float  # The time limit of both stages together.
    stop: StopRequest
    listener: SweepListener

    def __post_init__(self) -> None:
        self._deadline = monotonic() + self.seconds
        self._begun_at: dict[int, float] = {}
        self._disk_fault: str | None = None

    def search(self, trials: int | None, slots: int) -> None:
        """Runs the search, and saves the study whenever a trial begins or ends."""
        for number, event in run_jobs(self._jobs(trials), self.executor, slots, self._should_stop):
            trial = self.study.trials[number]
            if isinstance(event, Evaluated):
                trial.set_evaluations(event.curve)
                self.executor.set_cutoffs(self._cutoffs())
            elif isinstance(event, JobEnded):
                self._end(trial, event)
            else:
                trial.steps = event.steps if isinstance(event, Progress) else trial.steps
                self.listener(relayed(trial.name, event))
        self._raise_if_disk_fault()

    def compare(self, finalists: list[Point]) -> list[Failure]:
        """Runs the fresh seeds. The first of them runs even past the time limit, or there would be no winner."""
        runs = fresh_runs(self.folder, finalists, self.seeds)
        episodes = self.study.episodes
        pending = [run for run in runs if run.value(episodes) is None]
        for point in finalists:
            self.folder.final.add(point)
        self.listener(Notice(f"comparing {', '.join(point.name for point in finalists)} on fresh seeds"))
        self.listener(SweepStarted(str(self.folder.final.path), len(runs), len(runs) - len(pending)))
        first_seed = {run.name for run in pending if run.seed == runs[0].seed}
        ended: set[str] = set()

        def listener(event: SweepEvent) -> None:
            if isinstance(event, TrialEnded):
                ended.add(event.trial)
                self._note_disk_fault(event)
            self.listener(event)

        def should_stop() -> bool:
            return self._must_stop() or (first_seed <= ended and self._should_stop())

        failed = run_trials(
            pending, self.executor, self.slots, should_stop, episodes, listener, keeps_checkpoints=False
        )
        self._raise_if_disk_fault()
        return failed

    def _note_disk_fault(self, ended: TrialEnded) -> None:
        """A full disk stops the command, since further trials would fail too, through no fault of their settings."""
        if ended.is_disk_fault and not self._disk_fault:
            self._disk_fault = f"{ended.trial}: {ended.error}"

    def _raise_if_disk_fault(self) -> None:
        if self._disk_fault:
            raise RunError(f"{self._disk_fault}\nOnce the disk has room, the same command goes on with that trial")

    def _must_stop(self) -> bool:
        return self.stop.is_made() or bool(self._disk_fault)

    def _should_stop(self) -> bool:
        return self._must_stop() or monotonic() >= self._deadline

    def _seconds_to_compare(self) -> float:
        """Estimates what the second stage will take, up to half of the time limit."""
        durations = [trial.seconds for trial in self.study.ranked()[:FINALISTS] if trial.state == "complete"]
        rounds = math.ceil((FINALISTS + 1) * self.seeds / self.slots)
        return min(rounds * median_low(durations or [0]), self.seconds / 2)

    def _jobs(self, trials: int | None) -> Iterator[Job]:
        """Yields the trials that were cut short, and then new ones."""
        study = self.study
        cut = [trial for trial in study.trials[:trials] if trial.state == "running"]
        while cut or trials is None or len(study.trials) < trials:
            if self._must_stop() or monotonic() + self._seconds_to_compare() >= self._deadline:
                return
            if not cut:
                study.trials.append(SearchTrial(len(study.trials), propose(study)))
                self.folder.save(study)
            trial = cut.pop(0) if cut else study.trials[-1]
            try:
                config = replace(self.plan.point(trial.overrides).config, seed=study.config["seed"] + trial.number)
            except ConfigError as error:
                self._fail(trial, TrialEnded(trial.name, error=str(error)))
                continue
            self._begun_at[trial.number] = monotonic()
            run = str(self.folder.run_of(trial))
            yield Job(trial.number, to_yaml(config), run, study.episodes, False, self._cutoffs())

    def _cutoffs(self) -> Cutoffs:
        if not self.prunes:
            return {}
        rivals = [trial for trial in self.study.ranked() if trial.state == "complete"]
        if self.plan.points[0].config.train.steps:  # Without a step limit, only complete trials show a run's length.
            rivals += [trial for trial in self.study.trials if trial.state == "running"]
        return cutoffs_from([trial.evaluations for trial in rivals])

    def _end(self, trial: SearchTrial, event: JobEnded) -> None:
        run = self.folder.run_of(trial)
        trial.seconds += monotonic() - self._begun_at.pop(trial.number)
        if event.outcome == "done":
            final = final_of(run)
            trial.state = "complete" if final else "pruned"
            trial.value = final.value if final else None
            trial.steps = summary_of(run)["steps"]
            trial.set_evaluations(evaluations_of(run))
            self.folder.save(self.study)
            self.listener(SearchTrialEnded(trial.name, trial.overrides, trial.steps, trial.value))
        elif (ended := cut_short(trial.name, event, self._should_stop())).is_disk_fault:
            self._note_disk_fault(ended)
        elif ended.error:
            self._fail(trial, ended)
        else:
            self.folder.save(self.study)
            self.listener(ended)

    def _fail(self, trial: SearchTrial, ended: TrialEnded) -> None:
        trial.state = "failed"
        trial.error = ended.error
        self.folder.save(self.study)
        drop_checkpoints(RunFolder(self.folder.run_of(trial)).checkpoints)
        self.listener(ended)
