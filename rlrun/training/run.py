"""One `train` or `resume` command, from a checked config to the summary."""

import json
import platform
from collections.abc import Callable, Sequence
from contextlib import ExitStack, chdir, suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec

from rlrun.config.resolve import resolve, to_yaml
from rlrun.config.settings import Settings
from rlrun.envs.live.log import collecting_output
from rlrun.errors import Interrupted, RunError, UserCodeError
from rlrun.evaluation.garbage import collecting_garbage
from rlrun.evaluation.validation import overestimate_warning
from rlrun.kernels.compiled import announcing_compilation
from rlrun.learners.devices import using_threads
from rlrun.records import Listener, Notice, Started, StateDict, TrainResult
from rlrun.seeds import global_seed
from rlrun.store.origin import Origin, marking_unfinished, origin_after, this_invocation
from rlrun.store.run_folder import RunFolder
from rlrun.system.files import replacing, write_text
from rlrun.system.generators import keeping_generators
from rlrun.system.stopping import Stopped, catching_signals
from rlrun.training.builder import build_agent
from rlrun.training.hooks import checkpoint
from rlrun.training.hooks.base import Hooks, RunView
from rlrun.training.hooks.build import build_hooks
from rlrun.training.hooks.diagnosis import DiagnosisHook
from rlrun.training.hooks.evaluation import EvaluationHook
from rlrun.training.hooks.repeatability import RepeatabilityHook
from rlrun.training.limits import Limits
from rlrun.training.loop import run_loop

OpenFolder = Callable[[ExitStack], RunFolder]


@collecting_garbage()
def run_training(
    source: Settings,
    saved: StateDict | None,
    open_folder: OpenFolder,
    listener: Listener,
    callbacks: Sequence[Any] = (),
    began: float | None = None,
) -> TrainResult:
    """Continues from `saved` where given. The folder is opened last, so that a faulty config leaves no trace.

    `began` is when the command did, by `time.perf_counter`, if that was before this call.
    """
    began = began or perf_counter()
    config = resolve(source)
    listener = keeping_generators()(listener)  # What a listener draws must not change the environment's episodes.
    invocation = this_invocation()
    with ExitStack() as closers:
        closers.enter_context(chdir(Path.cwd()))  # An environment may change the working directory at any step.
        closers.enter_context(keeping_generators(global_seed(config.seed)))
        closers.enter_context(using_threads(config.threads))
        write_output_to = closers.enter_context(collecting_output())
        with announcing_compilation(listener):
            agent = build_agent(source, closers, listener, saved)
            built_hooks = build_hooks(agent, closers, listener, callbacks)
        if saved is None:
            agent.begin()
            if isinstance(evaluation := built_hooks["evaluation"], EvaluationHook):
                evaluation.require_sound_env()
        else:
            agent.load_state_dict(saved.pop("agent"), listener)
        stop = closers.enter_context(catching_signals())
        folder = closers.enter_context(open_folder(closers).anchored())
        write_output_to(folder.game_log)
        view = RunView(agent, Limits(config.train, agent.counters, stop), folder, listener, built_hooks)
        origin = origin_after(invocation, folder if folder.config.exists() else None)
        write_text(view.folder.config, to_yaml(agent.config))
        closers.enter_context(marking_unfinished(folder, origin))
        steps_before = view.steps
        listener(Started(view.folder.as_given, config.name, _device_of(view), agent.learner.name, steps_before))
        hooks = Hooks(view, saved)
        view.clock.start(saved and saved["clock"])
        view.limits.start(began)
        stopped = _run_and_save(view, hooks)
        if view.steps == steps_before and stopped not in ("signal", "callback"):
            listener(Notice(f"the run is at its limit ({stopped}) already; to go on, override that key of `train`"))
        if isinstance(repeatability := built_hooks.get("repeatability"), RepeatabilityHook):
            repeatability.play_again(view)
        result = _summarize(view, stopped, origin)
    if stop.signal_number:
        raise Interrupted(stop.signal_number, result)
    if result.validation and (warning := overestimate_warning(result.validation)):
        listener(Notice(warning, is_warning=True))
    return result


def _run_and_save(view: RunView, hooks: Hooks) -> str:
    """Runs the loop, and saves a checkpoint on every way out of it. Gives what stopped it, unless that was an error."""
    stop = view.limits.stop
    stop.can_interrupt = lambda: view.agent.is_whole
    try:
        hooks.run_first()
        stopped = run_loop(view, hooks)
        if not stop.is_made():
            hooks.finish()
    except BaseException as error:
        if not (isinstance(error, Stopped) and view.agent.is_whole):
            _save_after(error, view)
            if isinstance(error, SystemExit):
                raise _as_failure(error) from error
            raise
    is_stopped_early = stop.is_made()
    _save_whole_steps(view)
    if is_stopped_early:
        hooks.finish()  # its row of metrics comes after the checkpoint, so a resume drops it again
    return "signal" if stop.is_made() else stopped


def _save_whole_steps(view: RunView) -> None:
    stop = view.limits.stop
    stop.is_saving, stop.can_interrupt = True, lambda: False
    view.agent.complete_cycle()
    view.clock.timed("checkpoint", checkpoint.save)(view)
    stop.is_saving = False


def _save_after(error: BaseException, view: RunView) -> None:
    """The error goes on to the caller with a note that says what was kept."""
    note = f"the last checkpoint in {view.folder.as_given} is kept"
    if view.agent.is_whole:
        with suppress(RunError):  # the weights have diverged, or the disk is full
            _save_whole_steps(view)
            note = f"step {view.steps:,} is saved; to go on: rlrun resume {view.folder.as_given}"
    error.add_note(note)


def _as_failure(error: SystemExit) -> UserCodeError:
    """A run that did not reach its limit must not end as if all were well."""
    failure = UserCodeError(f"sys.exit({'' if error.code is None else repr(error.code)}) was called during training")
    failure.__notes__ = error.__notes__
    return failure


def _device_of(view: RunView) -> str:
    """Names it as `device` does: `cuda`, unless the config gives the card's number."""
    device = view.agent.config.device
    return view.agent.learner.network.device.type if device == "auto" else device


def _summarize(view: RunView, stopped: str, origin: Origin) -> TrainResult:
    agent, best, seconds = view.agent, view.best, view.clock.seconds
    diagnosis, env, is_offline = view.hooks["diagnosis"], agent.config.env, agent.config.is_offline
    assert isinstance(diagnosis, DiagnosisHook)
    has_last = best.last_step == view.steps
    result = TrainResult(
        run=str(view.folder.as_given),
        steps=view.steps,
        updates=agent.learner.updates,
        episodes=agent.counters.episodes,
        seconds=seconds,
        steps_per_second=view.steps / seconds,
        timing=dict(view.clock.spent),
        device=_device_of(view),
        backend=agent.learner.name,
        stopped=stopped,
        exact_resume=agent.is_exact,
        best_return=best.best_return,
        best_step=best.best_step,
        last_return=best.last_return if has_last else None,
        best_error=best.best_error,
        last_error=best.last_error if has_last else None,
        best_episodes=best.best_episodes,
        last_episodes=best.last_episodes if has_last else None,
        validation=view.validation or None,
        metric=agent.config.metric if "estimate" in view.hooks else agent.config.eval.metric,
        best_metric=best.best_metric,
        diagnosis=diagnosis.findings(view, stopped),
        source="logs" if is_offline else "live" if env.command else "turn-based" if env.takes_turns else "environment",
    )
    versions = {name: version(name) for name in ("rlrun", "torch", "numpy", "numba", "scipy", "gymnasium")}
    summary = asdict(result) | msgspec.to_builtins(origin)
    summary["versions"] = {"python": platform.python_version(), **versions}
    write_text(view.folder.summary, json.dumps(summary, indent=2) + "\n")
    view.hooks["progress"].run(view)

    from rlrun.views.curve import draw_curve  # Matplotlib loads slowly, and the loop need not wait for it

    with replacing(view.folder.path / "curve.png") as path:
        draw_curve(view.rows, agent.config.name, path)
    return result
