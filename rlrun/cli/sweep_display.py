"""A sweep as it happens: a row for each running trial on a terminal, plain lines elsewhere."""

import time
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlrun.cli.display import PLAIN_LINE_SECONDS, Display
from rlrun.experiments.events import SweepEvent, SweepStarted, TrialEnded, TrialProgress
from rlrun.records import Notice

MAX_ROWS = 16
_REDRAW_SECONDS = 0.2


class SweepDisplay:
    def __init__(self, console: Console, debug: bool) -> None:
        self._console, self._debug = console, debug
        self._notices = Display(console, console)
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=False, transient=True)
        self._running: dict[str, TrialProgress] = {}
        self._tracebacks: set[str] = set()
        self._total = self._ended = self._ended_before = 0
        self._started_at = self._show_at = 0.0

    def __call__(self, event: SweepEvent) -> None:
        match event:
            case Notice():
                self._notices(event)
            case SweepStarted():
                self._total, self._started_at = event.trials, time.monotonic()
                self._ended = self._ended_before = event.finished
                earlier = f", {event.finished} of them finished already" if event.finished else ""
                self._print(f"{event.folder}: {event.trials} trial{'s' * (event.trials > 1)}{earlier}")
                self._show_progress()
            case TrialProgress():
                self._running[event.trial] = event
                if time.monotonic() >= self._show_at:
                    self._show_progress()
            case TrialEnded():
                self._running.pop(event.trial, None)
                self._show_end(event)

    def close(self) -> None:
        self._live.stop()

    def _show_end(self, event: TrialEnded) -> None:
        if (self._debug or event.is_users_traceback) and event.traceback not in self._tracebacks:
            self._tracebacks.add(event.traceback)  # seeds tend to fail alike
            self._print(event.traceback.rstrip())
        if event.value is None and event.error is None:
            self._print(Text(f"{event.trial}: stopped", "dim"))
        else:
            self._ended += 1
            outcome = Text(f"failed: {event.error}", "red") if event.error else Text(f"{event.value:.4g}", "bold")
            self._print(Text.assemble((f"{self._ended}/{self._total}  ", "dim"), f"{event.trial}: ", outcome))
        if self._console.is_interactive:
            self._show_progress()

    def _show_progress(self) -> None:
        is_live = self._console.is_interactive
        if is_live:
            self._live.start()
            self._live.update(self._panel(), refresh=True)
        elif self._running:
            self._print(f"{self._overall()}, {len(self._running)} running")
        else:
            return
        self._show_at = time.monotonic() + (_REDRAW_SECONDS if is_live else PLAIN_LINE_SECONDS)

    def _done(self) -> float:
        return self._ended + sum(trial.fraction or 0 for trial in self._running.values())

    def _overall(self) -> str:
        text, gained = f"{self._ended} of {self._total} trials", self._done() - self._ended_before
        if gained < 0.05:
            return text
        left = (self._total - self._done()) * (time.monotonic() - self._started_at) / gained
        return f"{text}, {timedelta(seconds=round(left))} left"

    def _panel(self) -> RenderableType:
        rows = Table.grid(padding=(0, 2))
        rows.add_column(width=16, no_wrap=True)
        rows.add_column(overflow="ellipsis")
        rows.add_column(no_wrap=True)
        for trial in list(self._running.values())[:MAX_ROWS]:
            bar = ProgressBar(None if trial.fraction is None else 1, trial.fraction or 0, width=16)
            evaluated = "-" if trial.eval_return is None else f"{trial.eval_return:.4g}"
            figures = {"step": f"{trial.steps:,}", "steps/s": f"{trial.steps_per_second:,.0f}", "eval": evaluated}
            labelled = (Text.assemble((f"{name} ", "dim"), text) for name, text in figures.items())
            rows.add_row(bar, Text(trial.trial), Text("  ").join(labelled))
        overall = Table.grid(padding=(0, 2))
        hidden = len(self._running) - MAX_ROWS
        more = f"; {hidden} more running" if hidden > 0 else ""
        bar = ProgressBar(self._total, self._done(), width=16, complete_style="green")
        overall.add_row(bar, Text(self._overall() + more, "bold"))
        return Group(rows, overall)

    def _print(self, text: str | Text) -> None:
        self._console.print(Text(text) if isinstance(text, str) else text, soft_wrap=True)
