"""`rlrun.train` and `rlrun.resume`, which add `progress=` to those of `api`. They are here because that prints."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from rlrun import api
from rlrun.api import Callbacks, pass_on_warnings
from rlrun.config.settings import ConfigLike, Overrides
from rlrun.records import Event, Listener, TrainResult
from rlrun.store.run_folder import PathLike


def train(
    config: ConfigLike,
    overrides: Overrides = None,
    out: PathLike | None = None,
    *,
    callbacks: Callbacks = (),
    listener: Listener = pass_on_warnings,
    progress: bool = False,
) -> TrainResult:
    """Train from a config file, a shipped config's name or a dict, into `out` or a new folder under runs/."""
    with _showing(progress, listener) as listener:
        return api.train(config, overrides, out, callbacks=callbacks, listener=listener)


def resume(
    run: PathLike | None = None,
    overrides: Overrides = None,
    *,
    callbacks: Callbacks = (),
    listener: Listener = pass_on_warnings,
    progress: bool = False,
) -> TrainResult:
    """Continue a run, by default the latest, from its newest whole checkpoint."""
    with _showing(progress, listener) as listener:
        return api.resume(run, overrides, callbacks=callbacks, listener=listener)


@contextmanager
def _showing(progress: bool, listener: Listener) -> Iterator[Listener]:
    if not progress:
        yield listener
        return

    from rlrun.cli.notebook import display_here  # Rich loads slowly, and `import rlrun` need not wait for it.

    def show_and_pass_on(event: Event) -> None:
        display(event)
        if listener is not pass_on_warnings:  # The display shows warnings itself.
            listener(event)

    with closing(display := display_here()):
        yield show_and_pass_on
