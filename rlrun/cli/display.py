"""Shows events as they happen. A terminal is redrawn in place, and any other stream gets plain lines."""

import time
from datetime import timedelta

import numpy as np
from rich import filesize
from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlrun.cli.grid_view import grid_view
from rlrun.cli.summaries import validation_rows
from rlrun.cli.text import number
from rlrun.records import GridPolicy, Notice, Progress, Reading, Started, TextFrame

PLAIN_LINE_SECONDS = 5.0
_BARS = "▁▂▃▄▅▆▇█"


class Display:
    """Progress and warnings go to `messages`; frames and maps go to `pictures`."""

    is_transient = False  # Whether the live picture is erased when the display closes.

    def __init__(self, messages: Console, pictures: Console, debug: bool = False) -> None:
        self._messages = messages
        self._pictures = pictures
        self._debug = debug
        self._live: Live | None = None
        self._next_line_at = 0.0

    def __call__(self, event: object) -> None:
        match event:
            case Notice():
                label = ("warning: ", "bold yellow") if event.is_warning else ""
                self._print(label, event.text)
            case Reading():
                self._show_reading(event)
            case Started():
                verb = f"resuming at step {event.steps:,}" if event.steps else "training"
                how = f"{event.task} with the {event.backend} learner on {event.device}"
                self._print(f"{event.run}: {verb} on {how}")
            case Progress() if self._messages.is_interactive:
                self._redraw(self._messages, _progress_panel(event))
            case Progress() if self._is_due(PLAIN_LINE_SECONDS) or event.fraction == 1:
                self._print("  ".join(f"{name} {text}" for name, text in _figures(event).items()))
            case TextFrame():
                self._show_frame(event)
            case GridPolicy():
                self.close()
                self._pictures.print(grid_view(event, self._pictures.options.ascii_only))

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _show_reading(self, reading: Reading) -> None:
        text = f"read {filesize.decimal(reading.done)} of {filesize.decimal(reading.total)}"
        if self._messages.is_interactive:
            self._redraw(self._messages, Columns([ProgressBar(reading.total, reading.done, width=28), text]))
        elif self._is_due(PLAIN_LINE_SECONDS) or reading.done == reading.total:
            self._print(text)
        if reading.done == reading.total:
            self.close()

    def _show_frame(self, frame: TextFrame) -> None:
        heading = f"episode {frame.episode + 1}, step {frame.step}"
        if self._pictures.is_interactive:
            self._redraw(self._pictures, Group(Text(heading, "dim"), Text.from_ansi(frame.text)))
            time.sleep(frame.seconds)
        else:
            # The agent's place is often marked by colour alone, so the ANSI codes are kept.
            self._pictures.file.write(f"{heading}\n{frame.text.rstrip()}\n")

    def _is_due(self, interval: float) -> bool:
        """Returns True at most once in `interval` seconds."""
        if is_due := time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + interval
        return is_due

    def _print(self, *parts: str | tuple[str, str]) -> None:
        self._messages.print(Text.assemble(*parts), soft_wrap=True)

    def _redraw(self, console: Console, picture: RenderableType) -> None:
        if self._live is None:
            self._live = Live(console=console, auto_refresh=False, redirect_stdout=False, transient=self.is_transient)
            self._live.start()
        self._live.update(picture, refresh=True)


def sparkline(values: list[float], width: int) -> str:
    if not values:
        return ""
    means = np.array([part.mean() for part in np.array_split(values, min(width, len(values)))])
    heights = (means - means.min()) / (np.ptp(means) or 1) * (len(_BARS) - 1)
    return "".join(_BARS[round(height)] for height in heights)


def labelled(figures: dict[str, str], *names: str) -> Text:
    """Joins those of the named figures that exist, each after its dimmed name."""
    return Text("   ").join(Text.assemble((f"{name} ", "dim"), figures[name]) for name in names if name in figures)


def _figures(progress: Progress) -> dict[str, str]:
    left = progress.seconds_left
    figures = {
        "step": f"{progress.steps:,}",
        "left": "-" if left is None else str(timedelta(seconds=round(min(left, 1e9)))),
        "steps/s": f"{progress.steps_per_second:,.0f}",
        "episodes": f"{progress.episodes:,}",
        "return": number(progress.returns[-1] if progress.returns else None),
        "eval": number(progress.eval_return),
        "loss": number(progress.loss),
        **{name: number(value) for name, value in progress.info.items()},
    }
    if progress.epsilon is not None:
        return figures | {"epsilon": f"{progress.epsilon:.3f}"}
    return {name: text for name, text in figures.items() if name not in ("episodes", "return")}


def _progress_panel(progress: Progress) -> RenderableType:
    figures = _figures(progress)
    panel = Table.grid(padding=(0, 2))
    share = progress.fraction
    bar = ProgressBar(total=None if share is None else 1, completed=share or 0, width=28)
    panel.add_row(bar, Text.assemble("" if share is None else f"{share:.0%}   ", labelled(figures, "step", "left")))
    panel.add_row(Text(sparkline(progress.returns, 28), "cyan"), labelled(figures, "return", "eval", "episodes"))
    if progress.info:
        panel.add_row("", labelled(figures, *progress.info))
    panel.add_row("", labelled(figures, "steps/s", "loss", "epsilon"))
    rows = validation_rows(progress.validation) if progress.validation else {}
    return Group(panel, *(labelled(rows, name) for name in rows))
