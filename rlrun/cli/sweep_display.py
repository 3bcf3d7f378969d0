"""Shows a sweep or a search live. A terminal gets a row for each running trial, and other streams plain lines."""

import time
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from rlrun.cli.display import PLAIN_LINE_SECONDS, Display, labelled
from rlrun.cli.text import counted, number
from rlrun.experiments.events import SearchStarted, SearchTrialEnded, SweepStarted, TrialEnded, TrialProgress
from rlrun.experiments.settings import label_of

MAX_ROWS = 16
_REDRAW_SECONDS = 0.2


class SweepDisplay(Display):
    is_transient = True

    def __init__(self, messages: Console, pictures: Console, debug: bool) -> None:
        super().__init__(messages, pictures, debug)
        self._running: dict[str, TrialProgress] = {}
        self._tracebacks: set[str] = set()
        self._begin(0, 0)

    def __call__(self, event: object) -> None:
        match event:
            case SweepStarted():
                self._begin(event.trials, event.finished)
                earlier = f", {event.finished} of them finished already" if event.finished else ""
                self._print(f"{event.folder}: {counted(event.trials, 'trial')}{earlier}")
            case SearchStarted():
                self._begin(max(event.trials, event.finished) if event.trials else 0, event.finished, event.best)
                earlier = f", {event.finished} trials have ended already" if event.finished else ""
                self._print(f"{event.folder}: searching{earlier}")
                for key, values in event.search.items():
                    self._print(f"  {key}={values}")
            case SearchTrialEnded():
                self._running.pop(event.trial, None)
                self._show_search_end(event)
            case TrialProgress():
                self._running[event.trial] = event
            case TrialEnded():
                self._running.pop(event.trial, None)
                self._show_end(event)
            case _:
                super().__call__(event)
                return
        self._refresh(is_progress=isinstance(event, TrialProgress))

    def _begin(self, total: int, ended: int, best: float | None = None) -> None:
        """`total` is 0 where only the time limits the trials, and `best` is a search's best figure so far."""
        self._total = total
        self._ended = self._ended_before = ended
        self._best = best
        self._started_at = time.monotonic()

    def _refresh(self, is_progress: bool) -> None:
        if self._messages.is_interactive:
            if not is_progress or self._is_due(_REDRAW_SECONDS):
                self._redraw(self._messages, self._panel())
        elif is_progress and self._is_due(PLAIN_LINE_SECONDS):
            self._print(f"{self._overall()}, {len(self._running)} running")

    def _show_end(self, event: TrialEnded) -> None:
        if (self._debug or event.is_users_traceback) and event.traceback not in self._tracebacks:
            self._tracebacks.add(event.traceback)  # Seeds tend to fail alike, so each traceback is shown once.
            self._print(event.traceback.rstrip())
        if event.value is None and event.error is None:
            self._print((f"{event.trial}: stopped", "dim"))
        else:
            outcome = (f"failed: {event.error}", "red") if event.error else (number(event.value), "bold")
            self._count(event.trial, outcome)

    def _show_search_end(self, event: SearchTrialEnded) -> None:
        outcome = f"pruned at step {event.steps:,}", "yellow"
        if event.value is not None:
            outcome = number(event.value), "bold"
            self._best = event.value if self._best is None else max(self._best, event.value)
        self._count(event.trial, outcome, (f"  {label_of(event.overrides)}", "dim"))

    def _count(self, trial: str, *outcome: tuple[str, str]) -> None:
        self._ended += 1
        self._print((f"{self._ended}/{self._total}".removesuffix("/0") + "  ", "dim"), f"{trial}: ", *outcome)

    def _done(self) -> float:
        return self._ended + sum(trial.fraction or 0 for trial in self._running.values())

    def _overall(self) -> str:
        text = f"{self._ended} of {self._total} trials" if self._total else f"{self._ended} ended"
        if self._total and (gained := self._done() - self._ended_before) >= 0.05:
            left = (self._total - self._done()) * (time.monotonic() - self._started_at) / gained
            text += f", {timedelta(seconds=round(left))} left"
        return text if self._best is None else f"{text}, best {number(self._best)}"

    def _panel(self) -> RenderableType:
        rows = Table.grid(Column(width=16, no_wrap=True), Column(), Column(no_wrap=True), padding=(0, 2))
        for trial in list(self._running.values())[:MAX_ROWS]:
            bar = ProgressBar(None if trial.fraction is None else 1, trial.fraction or 0, width=16)
            speed = f"{trial.steps_per_second:,.0f}"
            figures = {"step": f"{trial.steps:,}", "steps/s": speed, "eval": number(trial.eval_return)}
            rows.add_row(bar, Text(trial.trial), labelled(figures, *figures))
        overall = Table.grid(padding=(0, 2))
        hidden = len(self._running) - MAX_ROWS
        more = f"; {hidden} more running" if hidden > 0 else ""
        bar = ProgressBar(self._total or None, self._done(), width=16, complete_style="green")
        overall.add_row(bar, Text(self._overall() + more, "bold"))
        return Group(rows, overall)
