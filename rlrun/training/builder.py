"""Chooses the implementation behind each seam. config/conflicts.py has the settings that exclude each other."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from functools import partial

import msgspec

from rlrun.acting.actor import Actor, Exploration, MakeSelector
from rlrun.acting.lists import ListedIndices
from rlrun.acting.selector import torch_selector
from rlrun.acting.self_play import SelfPlayActor
from rlrun.config.defaults import Facts
from rlrun.config.resolve import resolve
from rlrun.config.schema import Config
from rlrun.config.settings import Settings
from rlrun.data.read import read_dataset
from rlrun.envs.probes.encoding import encoding_notices
from rlrun.envs.registry import open_task, open_vector_env
from rlrun.envs.resolving import resolve_with_task
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv
from rlrun.learners.background import BackgroundLearning
from rlrun.learners.build import LOSS_TERMS as LOSS_TERMS
from rlrun.learners.build import build_learner
from rlrun.learners.devices import check_device
from rlrun.learners.fused.learner import FusedLearner
from rlrun.learners.fused.selector import fused_selector
from rlrun.learners.learner import Learner, flatten_parameters
from rlrun.networks.id_head import bits_of
from rlrun.networks.indices import IndicesAsIds, ids_for_indices
from rlrun.networks.network import Network
from rlrun.networks.torso import input_layout
from rlrun.policy.weights import description_of
from rlrun.records import Counters, Listener, Notice, Rollout, StateDict
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.lists import ListReplay, MixedReplay
from rlrun.replay.turns import Negamax, OwnTurns, Transitions
from rlrun.seeds import derive_key
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.task import TaskSpec
from rlrun.training.agent import Agent, device_of
from rlrun.training.dataset_source import DatasetSource
from rlrun.training.env_source import EnvSource
from rlrun.training.game_source import GameSource
from rlrun.training.id_scaling import IdScaling
from rlrun.training.index_source import IndexSource
from rlrun.training.inherited import initial_weights
from rlrun.training.scaling import Scaling
from rlrun.training.schedule import DatasetSchedule, UpdateSchedule


def build_agent(given: Settings, closers: ExitStack, listener: Listener, saved: StateDict | None = None) -> Agent:
    """What needs closing goes onto `closers`. `saved` is the checkpoint that the agent is to load."""
    config, seconds_before = resolve(given), saved["clock"]["seconds"] if saved else 0.0
    check_device(config)  # a missing device is reported before any slow work
    make_learner = partial(
        build_learner, listener=listener, earlier_device=device_of(saved["agent"]) if saved else None
    )
    trained, logs, logged_length = _trained_task(config, saved), None, None
    if config.data:
        dataset = read_dataset(config.data, listener)
        logged_length = dataset.starts.sum() / (len(dataset.bounds) - 1)
        config = resolve(given, Facts(logged_length=logged_length))
        logs = DatasetSource(config, dataset, listener)
    if logs and config.is_offline:
        logs.go_on_from(trained)
        learner, counters = make_learner(config, logs.spec, logs.replay), Counters(0, 0, logs.episodes)
        return Agent(config, logs, learner, DatasetSchedule(config, counters), counters, seconds_before)
    task = open_task(config.env, config.seed, closers, listener, config.network.mixer == "qmix")
    if saved and trained:
        task = task.resumed_from(trained)
    widths_of = trained or (logs.spec if logs else None)
    resolved, task = resolve_with_task(given, task, widths_of, logged_length)
    for text in (*task.notices, *encoding_notices(config, task.spec)):
        listener(Notice(text))
    return _playing_agent(resolved, task, widths_of, logs, seconds_before, closers, make_learner)


def _trained_task(config: Config, saved: StateDict | None) -> TaskSpec | None:
    """Gives the task of the weights that the run goes on from, if there are any."""
    if saved:
        task: TaskSpec | None = msgspec.convert(saved["agent"]["source"].get("task"), TaskSpec | None)
        return task
    if not config.train.init_from:
        return None
    _, task = description_of(initial := initial_weights(config.train.init_from))
    if task.finds_id_bits:
        return msgspec.structs.replace(task, id_bits=tuple(bits_of(initial["weights"]["head.bit_masks"])))
    return task


def _playing_agent(
    config: Config,
    task: Task,
    widths_of: TaskSpec | None,
    logs: DatasetSource | None,
    seconds_before: float,
    closers: ExitStack,
    make_learner: Callable[[Config, TaskSpec, LiveReplay], Learner],
) -> Agent:
    counters = Counters()
    schedule = UpdateSchedule(config, counters)
    envs = open_vector_env(replace(task, info_keys=config.log.info), schedule.longest_rollout, config.seed, "train")
    spec, lists, turns, listed = task.spec, task.id_lists, _turns_of(config, envs), None
    stored = (turns or envs).rollout
    if config.network.action_ids and not lists:
        spec, lists = ids_for_indices(task.spec, widths_of), IdLists()
        listed = ListedIndices(task.spec, spec, lists)
        stored = listed.like(stored)
    if logs:
        logs.require_playable_in(spec, config)
    replay = _live_replay(config, spec, stored, lists, logs)
    learner = make_learner(config, spec, replay)
    algorithm, key = config.algorithm, derive_key(config.seed, "explore")
    epsilon = config.train.with_length(algorithm.epsilon, seconds_before)
    exploration = Exploration(epsilon, key, True, algorithm.epsilon_repeat, config.longest_wait)
    background = closers.enter_context(closing(BackgroundLearning(learner))) if config.train.overlap else None
    make_selector = selector_for(learner, background)
    acting = (envs, learner.network, make_selector, exploration, counters)
    if turns:
        past = deepcopy(learner.target_network)
        actor = SelfPlayActor(*acting, config.self_play.past_opponents, selector_for_evaluation(learner, past))
        source: EnvSource = GameSource(config, actor, replay, turns, past)
    elif listed:
        network = IndicesAsIds(learner.network, task.spec, config.name)
        by_index = Actor(envs, network, partial(listed.selector, make_selector), exploration, counters)
        source = IndexSource(config, by_index, replay, logs, listed, stored)
    else:
        source = EnvSource(config, Actor(*acting), replay, logs)
    if isinstance(replay, ListReplay):
        scaling: Scaling = IdScaling(config, learner, replay, counters, logs)
    else:
        scaling = Scaling(config, learner, replay, counters)
    return Agent(config, source, learner, schedule, counters, seconds_before, background, scaling)


def _turns_of(config: Config, envs: VectorEnv) -> Transitions | None:
    if not envs.task.spec.takes_turns:
        return None
    if config.self_play.target == "negamax":
        return Negamax(envs.rollout)
    return OwnTurns(envs.rollout, config.network.carry_width, envs.task.id_lists)


def _live_replay(
    config: Config, spec: TaskSpec, example: Rollout, lists: IdLists | None, logs: DatasetSource | None
) -> LiveReplay:
    if not lists:
        return LiveReplay(config, example, input_layout(config.network, spec))
    return MixedReplay(config, example, lists, logs.replay) if logs else ListReplay(config, example, lists)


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
