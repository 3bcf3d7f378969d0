"""One `train` or `resume` command, from a checked config to the summary."""

import json
import platform
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from importlib.metadata import version

from rlrun.compiled import announcing_compilation
from rlrun.config.resolve import to_yaml
from rlrun.config.schema import Config
from rlrun.errors import Interrupted, RunError
from rlrun.evaluation.validation import overestimate_warning
from rlrun.files import replacing, write_text
from rlrun.learners.devices import using_threads
from rlrun.records import Listener, Notice, Started, StateDict, TrainResult
from rlrun.stopping import catching_signals
from rlrun.store.run_folder import RunFolder
from rlrun.training.builder import build_agent, build_hooks
from rlrun.training.hooks import checkpoint
from rlrun.training.hooks.base import Hooks, RunView
from rlrun.training.limits import Limits
from rlrun.training.loop import run_loop

OpenFolder = Callable[[ExitStack], RunFolder]


def run_training(config: Config, saved: StateDict | None, open_folder: OpenFolder, listener: Listener) -> TrainResult:
    """Continues from `saved` where given. The folder is opened last, so that a faulty config leaves no trace."""
    with ExitStack() as closers:
        closers.enter_context(using_threads(config.threads))
        with announcing_compilation(listener):
            agent = build_agent(config, closers, listener)
            built_hooks = build_hooks(agent, closers)
        if saved is None:
            agent.begin()
        else:
            agent.load_state_dict(saved.pop("agent"), listener)
        stop = closers.enter_context(catching_signals())
        view = RunView(agent, Limits(config.train, agent.counters, stop), open_folder(closers), listener, built_hooks)
        write_text(view.folder.config, to_yaml(agent.config))
        steps_before, device = view.steps, str(agent.learner.network.device)
        listener(Started(view.folder.path, config.name, device, agent.learner.name, steps_before))
        hooks = Hooks(view, saved and saved["hooks"])
        view.clock.start(saved and saved["clock"])
        view.limits.start()
        try:
            stopped = run_loop(view, hooks)
            if view.steps == steps_before and stopped != "signal":
                listener(Notice(f"the run is at its limit ({stopped}) already; to go on, override that key of `train`"))
            hooks.finish()
        except RunError:
            with suppress(RunError):  # the weights have diverged, or the disk is full
                checkpoint.save(view)
            raise
        result = _summarize(view, "signal" if stop.signal_number else stopped)
    if stop.signal_number:
        raise Interrupted(stop.signal_number, result)
    if result.validation and (warning := overestimate_warning(result.validation)):
        listener(Notice(warning, is_warning=True))
    return result


def _summarize(view: RunView, stopped: str) -> TrainResult:
    agent, best, seconds = view.agent, view.best, view.clock.seconds
    result = TrainResult(
        run=str(view.folder.path),
        steps=view.steps,
        updates=agent.learner.updates,
        episodes=agent.counters.episodes,
        seconds=seconds,
        steps_per_second=view.steps / seconds,
        timing=dict(view.clock.spent),
        device=str(agent.learner.network.device),
        backend=agent.learner.name,
        stopped=stopped,
        exact_resume=agent.source.is_exact,
        best_return=best.best_return,
        best_step=best.best_step,
        last_return=best.last_return if best.last_step == view.steps else None,
        validation=view.validation or None,
    )
    versions = {name: version(name) for name in ("rlrun", "torch", "numpy", "numba", "scipy", "gymnasium")}
    summary = {**asdict(result), "versions": {"python": platform.python_version(), **versions}}
    write_text(view.folder.path / "summary.json", json.dumps(summary, indent=2) + "\n")

    from rlrun.views.curve import draw_curve  # Matplotlib loads slowly, and the loop need not wait for it

    with replacing(view.folder.path / "curve.png") as path:
        draw_curve(view.rows, agent.config.name, path)
    return result
