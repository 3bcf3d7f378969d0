"""Chooses the implementation behind each seam. config/conflicts.py has the settings that exclude each other."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import torch

from rlrun.acting.actor import Actor, Exploration, MakeSelector
from rlrun.acting.selector import torch_selector
from rlrun.acting.self_play import SelfPlayActor
from rlrun.config.resolve import resolve_for_task, with_network_of, with_self_play_target
from rlrun.config.schema import Config
from rlrun.envs.encoding import encoding_notices, settle_encoding
from rlrun.envs.registry import open_task, open_vector_env
from rlrun.errors import ConfigError
from rlrun.evaluation.validation import Validation
from rlrun.generators import keeping_generators
from rlrun.learners.background import BackgroundLearning
from rlrun.learners.cuda_graph import Graphed
from rlrun.learners.devices import choose_device, keep_freed_memory
from rlrun.learners.fused import support
from rlrun.learners.fused.guard import installation_fault
from rlrun.learners.fused.learner import FusedLearner
from rlrun.learners.fused.selector import fused_selector
from rlrun.learners.learner import Learner, flatten_parameters
from rlrun.learners.loaders import BatchLoader, RaggedBatchLoader, StaticBatchLoader
from rlrun.learners.loss import LossTerm, TDLoss, cql_term
from rlrun.learners.sequence_loss import SequenceLoss
from rlrun.learners.torch_learner import TorchLearner
from rlrun.learners.users_modules import refuse_batch_norm
from rlrun.networks.build import build_network
from rlrun.networks.network import Network
from rlrun.networks.torso import input_layout
from rlrun.policy.weights import description_of
from rlrun.records import Counters, Listener, Notice, StateDict
from rlrun.replay.buffer import LiveReplay, Replay
from rlrun.replay.dataset import DatasetReplay
from rlrun.replay.turns import Negamax, OwnTurns
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec
from rlrun.training.agent import Agent, initial_weights
from rlrun.training.dataset_source import DatasetSource
from rlrun.training.env_source import EnvSource
from rlrun.training.game_source import GameSource
from rlrun.training.hooks.base import Hook
from rlrun.training.hooks.callbacks import CallbackHook
from rlrun.training.hooks.checkpoint import CheckpointHook
from rlrun.training.hooks.codes import CodeRangeHook
from rlrun.training.hooks.diagnosis import DiagnosisHook
from rlrun.training.hooks.evaluation import EvaluationHook, ValidationHook
from rlrun.training.hooks.metrics import MetricsHook
from rlrun.training.hooks.past_weights import PastWeightsHook
from rlrun.training.hooks.progress import ProgressHook
from rlrun.training.hooks.repeatability import RepeatabilityHook
from rlrun.training.scaling import Scaling
from rlrun.training.schedule import DatasetSchedule, UpdateSchedule

# An entry of these tables gives its part for a config, or None where it does not apply.
LOSS_TERMS: dict[str, Callable[[Config], LossTerm | None]] = {
    "cql": lambda config: cql_term(config.algorithm.cql) if config.algorithm.cql else None
}
EXTRA_HOOKS: dict[str, Callable[[Config], Hook | None]] = {}


def build_agent(config: Config, closers: ExitStack, listener: Listener, saved: StateDict | None = None) -> Agent:
    """What needs closing goes onto `closers`. `saved` is the checkpoint that the agent is to load."""
    choose_device(config)  # a missing device is reported before any slow work
    if config.data:
        dataset = DatasetSource(config, config.data, listener)
        learner, counters = (
            build_learner(config, dataset.spec, dataset.replay, listener),
            Counters(0, 0, dataset.episodes),
        )
        return Agent(config, dataset, learner, DatasetSchedule(config, counters), counters)
    task, counters = open_task(config.env, config.seed, closers, listener, config.network.mixer == "qmix"), Counters()
    trained_task = msgspec.convert(saved["agent"]["source"]["task"], TaskSpec) if saved else None
    if config.train.init_from and not saved:
        trained_network, trained_task = description_of(initial_weights(config.train.init_from))
        config = with_network_of(config, trained_network)
    settled, task = settle_encoding(config, task, trained_task)
    for text in (*task.notices, *encoding_notices(config, task.spec)):
        listener(Notice(text))
    config = with_self_play_target(resolve_for_task(settled, task.spec), task.suits_negamax)
    schedule = UpdateSchedule(config, counters)
    envs = open_vector_env(replace(task, info_keys=config.log.info), schedule.longest_rollout, config.seed, "train")
    turns = None
    if task.spec.takes_turns:
        turns = (
            OwnTurns(envs.rollout, config.network.carry_width)
            if config.self_play.target == "own_turns"
            else Negamax(envs.rollout)
        )
    replay = LiveReplay(config, (turns or envs).rollout, input_layout(config.network, task.spec))
    learner = build_learner(config, task.spec, replay, listener)
    algorithm, key = config.algorithm, derive_key(config.seed, "explore")
    exploration = Exploration(algorithm.epsilon, key, True, algorithm.epsilon_repeat, algorithm.epsilon_wait)
    background = closers.enter_context(closing(BackgroundLearning(learner))) if config.train.overlap else None
    acting = (envs, learner.network, selector_for(learner, background), exploration, counters)
    if turns:
        past = deepcopy(learner.target_network)
        actor = SelfPlayActor(*acting, config.self_play.past_opponents, selector_for_evaluation(learner, past))
        source: EnvSource = GameSource(config, actor, replay, turns, past)
    else:
        source = EnvSource(config, Actor(*acting), replay)
    return Agent(config, source, learner, schedule, counters, background, Scaling(config, learner, replay, counters))


def build_learner(config: Config, task: TaskSpec, replay: Replay, listener: Listener) -> Learner:
    """Takes the fused learner on a CPU, where it supports all of the agent, and else the torch learner."""
    device = choose_device(config)
    network = build_network(config.network, task, derive_key(config.seed, "network")).to(device)
    terms = {name: term for name, make in LOSS_TERMS.items() if (term := make(config))}
    extra_terms = (f"the loss term {name}" for name in terms if name not in support.LOSS_TERMS)
    obstacle = support.unsupported(config, task) or next(extra_terms, None)
    if config.backend == "fused" and obstacle:
        raise ConfigError("backend", f"the fused learner does not take {obstacle}; use `auto` or `torch`")
    if device.type == "cpu" and config.backend != "torch" and not obstacle:
        if not (fault := installation_fault()):
            return FusedLearner(network, config.algorithm, replay)
        if config.backend == "fused":
            raise ConfigError("backend", f"the fused learner cannot run here: {fault}; use `auto` or `torch`")
        listener(Notice(f"the slower torch learner runs, because the fused one cannot: {fault}", is_warning=True))
    keep_freed_memory()
    for encoder in (encoder for member in network.q_networks for encoder in member.torso.encoders):
        encoder.dtype = getattr(torch, config.train.conv_dtype)
    if replay.sequences:
        refuse_batch_norm(network)
    loss = SequenceLoss(config.algorithm, terms) if replay.sequences else TDLoss(config.algorithm, terms)
    make_learner = partial(TorchLearner, network, config.algorithm, loss)
    if isinstance(replay, DatasetReplay):
        return make_learner(RaggedBatchLoader(replay, device))
    if device.type == "cpu":
        return make_learner(BatchLoader(replay, network.noise_width))
    loader = StaticBatchLoader(
        replay, device, config.replay.device == "auto", network.noise_width, writes_back_late=True
    )
    return make_learner(loader, partial(Graphed, device=device, listener=listener))


def selector_for(learner: Learner, background: BackgroundLearning | None = None) -> MakeSelector:
    """Gives the fastest way to the greedy actions of the learner's network, or of the actor's copy of it."""
    holder = background or learner
    if isinstance(learner, FusedLearner):
        return partial(fused_selector, holder.network, holder.weights)
    return partial(torch_selector, holder.network, capture=learner.capture)


def selector_for_evaluation(learner: Learner, network: Network) -> MakeSelector:
    """`network` is the learner's, or a copy of it that is to hold earlier weights."""
    if network is learner.network:
        return selector_for(learner)
    if isinstance(learner, FusedLearner):
        return partial(fused_selector, network, flatten_parameters(network))
    return partial(torch_selector, network)


def build_hooks(agent: Agent, closers: ExitStack, listener: Listener, callbacks: Sequence[Any] = ()) -> dict[str, Hook]:
    """Hooks that are due together run in this order, so whatever adds metrics comes before the row is written."""
    config, source = agent.config, agent.source
    with keeping_generators():
        users = CallbackHook(config, callbacks)
    make_selector = partial(selector_for_evaluation, agent.learner)
    evaluation = EvaluationHook(agent, make_selector, closers, listener, has_callbacks=bool(users.callbacks))
    hooks: dict[str, Hook] = {}
    if isinstance(source, EnvSource):
        hooks["repeatability"] = RepeatabilityHook(source, evaluation.second_copy)
    if agent.learner.network.task.observation.has_codes:
        hooks["codes"] = CodeRangeHook()
    hooks["evaluation"] = evaluation
    if isinstance(source, GameSource):
        hooks["past_weights"] = PastWeightsHook(source.past_network, evaluation.judge)
    if isinstance(source, DatasetSource):
        hooks["validation"] = ValidationHook(config, Validation(config, source.replay, source.returns, agent.learner))
    hooks |= {name: hook for name, make in EXTRA_HOOKS.items() if (hook := make(config))}
    return hooks | {
        "metrics": MetricsHook(config, closers),
        "callbacks": users,
        "diagnosis": DiagnosisHook(evaluation.judge),
        "checkpoint": CheckpointHook(config),
        "progress": ProgressHook(),
    }
