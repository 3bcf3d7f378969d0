"""Chooses the evaluator for a task, and opens one for saved weights."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rlrun.config.schema import Config
from rlrun.envs.calls import EnvCall
from rlrun.envs.live.log import collecting_output
from rlrun.envs.task import Task
from rlrun.errors import ConfigError
from rlrun.evaluation.calls import CallFilter
from rlrun.evaluation.evaluator import Evaluator, open_eval_task
from rlrun.evaluation.games.evaluator import GameEvaluator
from rlrun.evaluation.trained import SideWeights
from rlrun.kernels.compiled import announcing_compilation
from rlrun.learners.devices import choose_device, using_threads
from rlrun.networks.sides import side_networks
from rlrun.policy.side_weights import of_side
from rlrun.policy.weights import load_weights, network_from
from rlrun.records import Listener
from rlrun.seeds import global_seed
from rlrun.store.run_folder import RunFolder
from rlrun.system.generators import keeping_generators


def evaluator_class(task: Task) -> type[Evaluator]:
    return GameEvaluator if task.spec.takes_turns else Evaluator


def evaluators_of_weights(
    config: Config,
    weights: Path,
    seed: int,
    stream: str,
    closers: ExitStack,
    listener: Listener,
    lanes: int = 1,
    skill: float = 1.0,
    sides_meet: bool = False,
) -> list[Evaluator]:
    """Gives one evaluator, or one for each side that `env.played_by` leaves to the weights.

    With `sides_meet` there is only the first side's, and the weights play the other sides too.
    """
    closers.enter_context(using_threads(config.threads))
    closers.enter_context(announcing_compilation(listener))
    closers.enter_context(keeping_generators(global_seed(seed)))
    closers.enter_context(collecting_output())(RunFolder(weights.parent.absolute()).game_log)
    saved = load_weights(weights)
    network = network_from(saved, config.network)
    networks = [own for own in side_networks(network) if not config.env.played_by.get(own.task.side)]
    if not networks:
        raise ConfigError("env.played_by", "names every side that these weights have learned, so none is left to judge")
    network.to(choose_device(config, networks[0], listener))
    task = open_eval_task(config, closers, listener, lanes)
    if sides_meet and task.lineup:
        others = [own.task.side for own in networks[1:]]
        players = {side: SideWeights(of_side(saved, side), config.network, skill) for side in others}
        task = replace(task, lineup=replace(task.lineup, players={**task.lineup.players, **players}))
        networks = networks[:1]
    evaluators = [evaluator_class(task)(config, task, own, seed, stream) for own in networks]
    calls = CallFilter(config, closers, listener).taken(list(map(EnvCall._make, saved["calls"])))
    for evaluator in evaluators:
        evaluator.sampler.skill = skill
        if isinstance(evaluator, GameEvaluator):
            evaluator.player.policy.skill = skill
        evaluator.stage = saved["stage"]
        evaluator.calls = calls
    return evaluators


def evaluator_of_weights(
    config: Config, weights: Path, seed: int, stream: str, closers: ExitStack, listener: Listener
) -> Evaluator:
    """Gives one for a single lane. Of several sides, it is the first one's."""
    return evaluators_of_weights(config, weights, seed, stream, closers, listener)[0]
