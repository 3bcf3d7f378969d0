"""Shows the search as a sweep is shown, with each trial's settings and the best figure so far."""

import time

from rlrun.cli.display import number
from rlrun.cli.sweep_display import SweepDisplay
from rlrun.experiments.events import SearchStarted, SearchTrialEnded, SweepStarted
from rlrun.experiments.settings import label_of


class TuneDisplay(SweepDisplay):
    _best: float | None = None

    def __call__(self, event: object) -> None:
        match event:
            case SearchStarted():
                self._total = max(event.trials, event.finished) if event.trials else 0
                self._ended = self._ended_before = event.finished
                self._best, self._started_at = event.best, time.monotonic()
                earlier = f", {event.finished} trials have ended already" if event.finished else ""
                self._print(f"{event.folder}: searching{earlier}")
                for key, values in event.search.items():
                    self._print(f"  {key}={values}")
            case SearchTrialEnded():
                self._running.pop(event.trial, None)
                outcome = f"pruned at step {event.steps:,}", "yellow"
                if event.value is not None:
                    outcome = number(event.value), "bold"
                    self._best = event.value if self._best is None else max(self._best, event.value)
                self._count(event.trial, outcome, (f"  {label_of(event.overrides)}", "dim"))
                self._refresh(is_progress=False)
            case _:
                self._best = None if isinstance(event, SweepStarted) else self._best
                super().__call__(event)

    def _overall(self) -> str:
        return super()._overall() + ("" if self._best is None else f", best {number(self._best)}")
