"""One `train` or `resume` command, from a checked config to the summary."""

import json
import platform
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict
from importlib.metadata import version

from rlrun.config.resolve import to_yaml
from rlrun.config.schema import Config
from rlrun.errors import Interrupted
from rlrun.files import replacing, write_text
from rlrun.records import Listener, Notice, Started, StateDict, TrainResult
from rlrun.stopping import catching_signals
from rlrun.store.run_folder import RunFolder
from rlrun.store.tensorboard import TensorBoardWriter, require_tensorboard
from rlrun.training.chores import Chores
from rlrun.training.hardware import announcing_compilation, using_threads
from rlrun.training.limits import Limits
from rlrun.training.live_parts import LiveParts
from rlrun.training.loop import run_loop, run_offline_loop
from rlrun.training.offline.parts import OfflineParts
from rlrun.training.offline.validation import overestimate
from rlrun.training.parts import Parts
from rlrun.training.selection import Selection

OpenFolder = Callable[[ExitStack], RunFolder]


def build_parts(config: Config, closers: ExitStack, listener: Listener) -> Parts:
    if config.log.tensorboard:
        require_tensorboard()
    return OfflineParts(config, config.data, listener) if config.data else LiveParts(config, closers, listener)


def run_training(config: Config, saved: StateDict | None, open_folder: OpenFolder, listener: Listener) -> TrainResult:
    """Continues from `saved` where given. The folder is opened last, so that a faulty config leaves no trace."""
    with ExitStack() as closers:
        closers.enter_context(using_threads(config.threads))
        with announcing_compilation(listener):
            parts = build_parts(config, closers, listener)
            selection = Selection(config, parts.learner, closers)
        if saved is None:
            parts.begin()
        else:
            parts.restore(saved.pop("parts"), listener)
        stop = closers.enter_context(catching_signals())
        limits = Limits(config.train, parts.episodes, stop)
        folder = open_folder(closers)
        write_text(folder.config, to_yaml(parts.config))
        listener(Started(folder.path, config.name, str(parts.device), parts.learner.name, parts.episodes.steps))
        steps_before = parts.episodes.steps
        board = (
            closers.enter_context(closing(TensorBoardWriter(folder.path / "tensorboard")))
            if config.log.tensorboard
            else None
        )
        chores = Chores(parts, selection, limits, folder, board, listener)
        chores.start(saved)
        stopped = (
            run_loop(parts, limits, chores) if isinstance(parts, LiveParts) else run_offline_loop(parts, limits, chores)
        )
        if parts.episodes.steps == steps_before and stopped != "signal":
            listener(Notice(f"the run is at its limit ({stopped}) already; to go on, override that key of `train`"))
        chores.finish()
        result = _summarize(parts, selection, chores, folder, "signal" if stop.signal_number else stopped)
    if stop.signal_number:
        raise Interrupted(stop.signal_number, result)
    if warning := overestimate(result.validation or {}):
        listener(Notice(warning, is_warning=True))
    return result


def _summarize(parts: Parts, selection: Selection, chores: Chores, folder: RunFolder, stopped: str) -> TrainResult:
    seconds, steps = chores.clock.seconds, parts.episodes.steps
    result = TrainResult(
        run=str(folder.path),
        steps=steps,
        updates=parts.learner.updates,
        episodes=parts.episodes.count,
        seconds=seconds,
        steps_per_second=steps / seconds,
        timing=dict(chores.clock.spent),
        device=str(parts.device),
        backend=parts.learner.name,
        stopped=stopped,
        exact_resume=parts.is_exact,
        best_return=selection.best_return,
        best_step=selection.best_step,
        last_return=selection.last_return if selection.last_step == steps else None,
        validation=chores.validation or None,
    )
    versions = {name: version(name) for name in ("rlrun", "torch", "numpy", "numba", "scipy", "gymnasium")}
    summary = {**asdict(result), "versions": {"python": platform.python_version(), **versions}}
    write_text(folder.path / "summary.json", json.dumps(summary, indent=2) + "\n")

    from rlrun.views.curve import draw_curve  # Matplotlib loads slowly, and the loop need not wait for it

    with replacing(folder.path / "curve.png") as path:
        draw_curve(chores.logs.read_metrics(), parts.config.name, path)
    return result
