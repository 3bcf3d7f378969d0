"""Chooses the evaluator for a task, and opens one for saved weights."""

from contextlib import ExitStack
from pathlib import Path

from rlrun.config.schema import Config
from rlrun.envs.calls import EnvCall
from rlrun.envs.live.log import collecting_output
from rlrun.envs.task import Task
from rlrun.evaluation.calls import CallFilter
from rlrun.evaluation.evaluator import Evaluator, open_eval_task
from rlrun.evaluation.games.evaluator import GameEvaluator
from rlrun.kernels.compiled import announcing_compilation
from rlrun.learners.devices import choose_device, using_threads
from rlrun.policy.weights import load_weights, network_from
from rlrun.records import Listener
from rlrun.seeds import global_seed
from rlrun.store.run_folder import RunFolder
from rlrun.system.generators import keeping_generators


def evaluator_class(task: Task) -> type[Evaluator]:
    return GameEvaluator if task.spec.takes_turns else Evaluator


def evaluator_of_weights(
    config: Config,
    weights: Path,
    seed: int,
    stream: str,
    closers: ExitStack,
    listener: Listener,
    lanes: int = 1,
    skill: float = 1.0,
) -> Evaluator:
    closers.enter_context(using_threads(config.threads))
    closers.enter_context(announcing_compilation(listener))
    closers.enter_context(keeping_generators(global_seed(seed)))
    closers.enter_context(collecting_output())(RunFolder(weights.parent.absolute()).game_log)
    saved = load_weights(weights)
    network = network_from(saved, config.network)
    network.to(choose_device(config, network, listener))
    task = open_eval_task(config, closers, listener, lanes)
    evaluator = evaluator_class(task)(config, task, network, seed, stream)
    evaluator.sampler.skill = skill
    if isinstance(evaluator, GameEvaluator):
        evaluator.player.policy.skill = skill
    evaluator.stage = saved["stage"]
    evaluator.calls = CallFilter(config, closers, listener).taken(list(map(EnvCall._make, saved["calls"])))
    return evaluator
