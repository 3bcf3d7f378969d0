"""`train` and `resume`."""

from collections.abc import Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import TYPE_CHECKING

from rlrun.api.listeners import pass_on_warnings
from rlrun.config.changes import (
    RESUME_MAY_CHANGE,
    START_ANEW,
    refuse_edits,
    refuse_overrides_outside,
    schedule_notices,
)
from rlrun.config.objects import MOVE_IT, is_unnamed, local_references
from rlrun.config.resolve import is_as_written, resolve
from rlrun.config.settings import ConfigLike, Overrides, Settings
from rlrun.errors import ConfigError, UserError
from rlrun.records import (
    Listener,
    Notice,
    TrainResult,
)
from rlrun.store.checkpoints import has_checkpoint, load_checkpoint
from rlrun.store.run_folder import PathLike, RunFolder, refuse_unless_empty
from rlrun.system.imports import importing
from rlrun.training.callback import Callback

if TYPE_CHECKING:
    from rlrun.training.trainer import MakeHooks

Callbacks = Callback | Sequence[Callback] | None


def train(
    config: ConfigLike,
    overrides: Overrides = None,
    out: PathLike | None = None,
    *,
    callbacks: Callbacks = (),
    hooks: "MakeHooks | None" = None,
    listener: Listener = pass_on_warnings,
) -> TrainResult:
    """Train from a config file, a shipped config's name or a dict, into `out` or a new folder under runs/."""
    began = perf_counter()
    settings = Settings(config, overrides)
    resolved = resolve(settings)
    if out is not None:
        refuse_unless_empty(out)

    def open_folder(closers: ExitStack) -> RunFolder:
        name = "game" if resolved.env.is_live else resolved.env.name.partition("@")[0].removeprefix("__main__:")
        folder = RunFolder.create(out, settings.name or name or "offline")
        closers.enter_context(folder.locked())
        if keys := ", ".join(key for key, reference in local_references(resolved) if is_unnamed(reference)):
            problem = "no import can find this code, so another process must be given it again to resume the run"
            listener(Notice(f"{keys}: {problem}; to avoid that, {MOVE_IT}", is_warning=True))
        return folder

    with importing():
        from rlrun.training.run import run_training

    with settings.locating_errors():
        return run_training(settings, None, open_folder, listener, _listed(callbacks), hooks, began)


def resume(
    run: PathLike | None = None,
    overrides: Overrides = None,
    *,
    callbacks: Callbacks = (),
    hooks: "MakeHooks | None" = None,
    listener: Listener = pass_on_warnings,
) -> TrainResult:
    """Continue a run, by default the latest, from its newest whole checkpoint."""
    began = perf_counter()
    folder = RunFolder.find(run)
    if not has_checkpoint(folder.checkpoints):
        _refuse_unless_just_begun(folder)
    with folder.locked():
        settings = Settings(folder.config, overrides)
        config = resolve(settings)
        refuse_overrides_outside(settings, RESUME_MAY_CHANGE, START_ANEW)
        if "train.init_from" in settings.overridden:
            raise ConfigError("train.init_from", f"applies to a new run alone. {START_ANEW}", "override")
        saved = load_checkpoint(folder.checkpoints, listener)
        with settings.locating_errors():
            refuse_edits(config, saved["settings"] if saved else {})
        for text in schedule_notices(resolve(Settings(folder.config)), config):
            listener(Notice(text))

        with importing():
            from rlrun.training.run import run_training

        with settings.locating_errors():
            return run_training(settings, saved, lambda _: folder, listener, _listed(callbacks), hooks, began)


def _listed(callbacks: Callbacks) -> list[object]:
    return [] if callbacks is None else list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]


def _refuse_unless_just_begun(folder: RunFolder) -> None:
    """Lets a run start over only if it was killed before its first checkpoint, so that no result is overwritten."""
    problem = f"{folder.path} holds no checkpoint"
    found = folder.results()
    if any(name.endswith(".safetensors") for name in found):
        raise UserError(f"{problem}, and starting over would replace its weights. {START_ANEW}")
    if found or not is_as_written(folder.config):
        advice = f"to train from its config in a new folder, use `rlrun train {folder.config}`"
        raise UserError(f"{problem}, and starting over could replace {(found or ['config.yaml'])[0]}; {advice}")
