"""One `train` or `resume` command, from a checked config to the summary."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Any

from rlrun.config.resolve import resolve, to_yaml
from rlrun.config.settings import Settings
from rlrun.envs.live.log import collecting_output
from rlrun.errors import Interrupted
from rlrun.evaluation.garbage import collecting_garbage
from rlrun.evaluation.validation import overestimate_warning
from rlrun.kernels.compiled import announcing_compilation
from rlrun.learners.devices import using_threads
from rlrun.records import Listener, Notice, Started, TrainResult
from rlrun.records.state import Checkpoint
from rlrun.seeds import global_seed
from rlrun.store.origin import marking_unfinished, origin_after, this_invocation
from rlrun.store.run_folder import RunFolder
from rlrun.system.files import write_text
from rlrun.system.generators import keeping_generators
from rlrun.system.stopping import catching_signals
from rlrun.training.builder import build_agent
from rlrun.training.summary import device_name, summarize
from rlrun.training.trainer import MakeHooks, Trainer


@collecting_garbage()
def run_training(
    settings: Settings,
    saved: Checkpoint | None,
    open_folder: Callable[[ExitStack], RunFolder],
    listener: Listener,
    callbacks: Sequence[Any],
    hooks: MakeHooks | None,
    began: float,
) -> TrainResult:
    """Trains from the start, or from the checkpoint `saved`. `began` is the command's start, by `time.perf_counter`.

    The folder is opened after everything is built, so that a faulty config leaves no files.
    """
    config = resolve(settings)
    listener = keeping_generators()(listener)  # A listener's random draws must not change the episodes.
    invocation = this_invocation()
    with ExitStack() as closers:
        closers.enter_context(chdir(Path.cwd()))  # An environment may change the working directory at any step.
        closers.enter_context(keeping_generators(global_seed(config.seed)))
        closers.enter_context(using_threads(config.threads))
        write_output_to = closers.enter_context(collecting_output())
        with announcing_compilation(listener):
            agent = build_agent(settings, closers, listener, saved)
            trainer = Trainer(agent, closers, listener, callbacks, hooks)
        if saved is None:
            agent.begin()
            trainer.eval_copy.require_sound()
        else:
            agent.load_state_dict(saved["agent"], listener)
            del saved["agent"]  # type: ignore[misc]  # This frees its copy of the replay.

        stop = closers.enter_context(catching_signals())
        folder = closers.enter_context(open_folder(closers).anchored())
        write_output_to(folder.game_log)
        origin = origin_after(invocation, folder if folder.config.exists() else None)
        write_text(folder.config, to_yaml(agent.config))
        closers.enter_context(marking_unfinished(folder, origin))

        steps_before = agent.counters.steps
        listener(Started(folder.as_given, config.name, device_name(agent), agent.learner.name, steps_before))
        stopped = trainer.train(folder, saved, stop, began)
        if agent.counters.steps == steps_before and stopped not in ("signal", "callback"):
            listener(Notice(f"the run is at its limit ({stopped}) already; to go on, override that key of `train`"))
        if trainer.repeatability:
            trainer.repeatability.play_again()
        result = summarize(trainer, folder, stopped, origin)
    if stop.signal_number:
        raise Interrupted(stop.signal_number, result)
    if result.validation and (warning := overestimate_warning(result.validation)):
        listener(Notice(warning, is_warning=True))
    return result
