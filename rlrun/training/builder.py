"""Chooses the implementation behind each seam. config/conflicts.py has the settings that exclude each other."""

from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from functools import partial
from itertools import accumulate

import msgspec

from rlrun.acting.actor import Actor, Exploration, MakeSelector
from rlrun.acting.selector import torch_selector
from rlrun.acting.self_play import SelfPlayActor
from rlrun.acting.sides import SidesActor
from rlrun.actions.indices import IndicesAsIds
from rlrun.config.facts import Facts
from rlrun.config.resolve import resolve
from rlrun.config.schema import Config
from rlrun.config.settings import Settings
from rlrun.data.read import read_dataset
from rlrun.envs.probes.encoding import encoding_notices
from rlrun.envs.probes.goals import open_goals
from rlrun.envs.probes.rooms import with_new_rooms
from rlrun.envs.registry import open_task, open_vector_env
from rlrun.envs.resolving import largest_side, resolve_with_task
from rlrun.envs.teams.side_view import SideView
from rlrun.envs.vector_env import VectorEnv
from rlrun.errors import ConfigError
from rlrun.evaluation.trained import load_side
from rlrun.learners.background import BackgroundLearning
from rlrun.learners.build import build_learner
from rlrun.learners.devices import check_device
from rlrun.learners.fused.learner import FusedLearner
from rlrun.learners.fused.selector import fused_selector
from rlrun.learners.learner import Learner, flatten_parameters
from rlrun.learners.sides import SideLearners
from rlrun.networks.network import Network
from rlrun.policy.side_weights import sides_in
from rlrun.records import Counters, Listener, Notice
from rlrun.records.state import Checkpoint
from rlrun.seeds import derive_key
from rlrun.spaces.task import TaskSpec
from rlrun.training.agent import Agent, device_of
from rlrun.training.inherited import inherited_task, initial_weights
from rlrun.training.scaling import Scaling
from rlrun.training.schedule import DatasetSchedule, UpdateSchedule
from rlrun.training.sides import SidesAgent
from rlrun.training.sources.adders import Adder, IndexAdder, make_adder
from rlrun.training.sources.dataset import DatasetSource
from rlrun.training.sources.env import EnvSource
from rlrun.training.sources.sides import SideSource, SidesSource


def build_agent(given: Settings, closers: ExitStack, listener: Listener, saved: Checkpoint | None = None) -> Agent:
    """What needs closing goes onto `closers`. `saved` is the checkpoint that the agent is to load."""
    config = resolve(given)
    check_device(config)  # A missing device is reported before any slow work.
    seconds_before = saved["clock"]["seconds"] if saved else 0.0
    earlier_device = device_of(saved["agent"]) if saved else None
    trained = _trained_task(config, saved)

    logs = None
    known = Facts()
    if config.data:
        dataset = read_dataset(config.data, listener)
        known = Facts(logged_length=dataset.starts.sum() / (len(dataset.bounds) - 1), logged_players=dataset.players)
        config = resolve(given, known)
        logs = DatasetSource(config, dataset, trained, listener)
    if logs and config.is_offline:
        counters = Counters(episodes=logs.episodes)
        learner = build_learner(config, logs.spec, logs.replay, listener, earlier_device=earlier_device)
        scaling = Scaling(config, learner, logs, logs, counters)
        schedule: UpdateSchedule = DatasetSchedule(config, counters)
        return Agent(config, logs, learner, scaling, schedule, counters, seconds_before, dataset_source=logs)

    task = open_task(config.env, config.seed, closers, listener, config.network, load_side)
    if saved and trained:
        task = task.resumed_from(trained)
    widths_of = trained or (logs.spec if logs else None)
    as_written = config
    if trained and not saved:
        widths_of = with_new_rooms(config, task, trained)
    config, task = resolve_with_task(given, task, widths_of, known)
    for text in (*task.notices, *encoding_notices(as_written, task)):
        listener(Notice(text))

    counters = Counters()
    schedule = UpdateSchedule(config, counters)
    envs = open_vector_env(task.logging(config.log), schedule.longest_rollout, config.seed, "train")
    if task.spec.sides:
        return _build_sides(config, envs, schedule, counters, seconds_before, earlier_device, closers, listener)
    goals = open_goals(task, config.seed, closers) if config.algorithm.hindsight else None
    adder = make_adder(config, envs, widths_of, logs.replay if logs else None, goals)
    if logs:
        logs.require_playable_in(adder.spec, config)
    learner = build_learner(config, adder.spec, adder.replay, listener, earlier_device=earlier_device)
    background = closers.enter_context(closing(BackgroundLearning(learner))) if config.train.overlap else None
    past = deepcopy(learner.target_network) if task.spec.takes_turns else None
    actor = _build_actor(config, envs, adder, learner, background, past, counters, seconds_before)
    source = EnvSource(config, actor, adder, logs, background.wait if background else None)
    scaling = Scaling(config, learner, source, logs, counters)
    return Agent(config, source, learner, scaling, schedule, counters, seconds_before, source, None, background, past)


def _trained_task(config: Config, saved: Checkpoint | None) -> TaskSpec | None:
    """Gives the task of the weights that the run goes on from, if there are any."""
    if saved:
        task: TaskSpec | None = msgspec.convert(saved["agent"]["source"]["task"], TaskSpec | None)
        return task
    return inherited_task(config, config.train.init_from) if config.train.init_from else None


def _build_sides(
    config: Config,
    envs: VectorEnv,
    schedule: UpdateSchedule,
    counters: Counters,
    seconds_before: float,
    earlier_device: str | None,
    closers: ExitStack,
    listener: Listener,
) -> SidesAgent:
    """Gives each side that learns its own view of `envs`, replay, learner, actor and scaling."""
    spec = envs.task.spec
    init_from = config.train.init_from
    inherited = list(config.env.sides)
    with suppress(ConfigError):  # A resumed run no longer needs those weights.
        inherited = sides_in(initial_weights(init_from)) if init_from else []
    ends = accumulate(side.agents for side in spec.sides)
    views = [
        SideView(task, envs, slice(end - task.spec.agents, end))
        for task, end in zip(envs.task.of_each_side(), ends, strict=True)
    ]
    exploration = _exploration(config, seconds_before)
    built: dict[str, tuple[Agent, SideSource, Actor]] = {}
    own = config
    for view in sorted(views, key=lambda view: view.task.spec != largest_side(spec.sides)):
        side = view.task.spec.side
        train = msgspec.structs.replace(config.train, init_from=init_from if side in inherited else None)
        own = msgspec.structs.replace(own, seed=derive_key(config.seed, f"side {side}"), train=train)
        source = SideSource(own, view)
        learner = build_learner(own, source.spec, source.replay, listener, earlier_device=earlier_device)
        own = msgspec.structs.replace(own, device=str(learner.network.device))  # The other sides follow this choice.
        background = closers.enter_context(closing(BackgroundLearning(learner))) if config.train.overlap else None
        actor = _build_actor(own, view, source.adder, learner, background, None, counters, seconds_before)
        scaling = Scaling(own, learner, source, None, counters)
        agent = Agent(own, source, learner, scaling, schedule, counters, seconds_before, background=background)
        built[side] = agent, source, actor
    agents, sources, actors = zip(*(built[side.side] for side in spec.sides), strict=True)

    def wait_for_learners() -> None:
        for agent in agents:
            agent.wait_for_learner()

    actor = SidesActor(envs, list(zip(views, actors, strict=True)), exploration, counters)
    wait = wait_for_learners if config.train.overlap else None
    played = SidesSource(config, actor, list(zip(sources, actors, strict=True)), wait)
    learners = SideLearners(config.network, spec, [agent.learner for agent in agents])
    shared = (agents[0].scaling, schedule, counters, seconds_before)
    return SidesAgent(config, played, learners, *shared, played, background=agents[0].background, sides=list(agents))


def _exploration(config: Config, seconds_before: float) -> Exploration:
    epsilon = config.train.with_length(config.algorithm.epsilon, seconds_before)
    key = derive_key(config.seed, "explore")
    repeat, together = config.algorithm.epsilon_repeat, config.algorithm.epsilon_together
    return Exploration(epsilon, key, True, repeat, config.longest_wait, config.mixes_moves, together)


def _build_actor(
    config: Config,
    envs: VectorEnv,
    adder: Adder,
    learner: Learner,
    background: BackgroundLearning | None,
    past: Network | None,
    counters: Counters,
    seconds_before: float,
) -> Actor:
    exploration = _exploration(config, seconds_before)
    make_selector = selector_for(learner, background)
    if past:
        opponents = (config.self_play.past_opponents, selector_for_evaluation(learner, past))
        return SelfPlayActor(envs, learner.network, make_selector, exploration, counters, *opponents)
    if isinstance(adder, IndexAdder):
        network = IndicesAsIds(learner.network, envs.task.spec, config.name)
        return Actor(envs, network, partial(adder.listed.selector, make_selector), exploration, counters)
    return Actor(envs, learner.network, make_selector, exploration, counters)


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
