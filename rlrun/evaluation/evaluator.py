"""Judges a network by its raw returns: played episodes, or the exact mean where the transition table is known."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from rlrun.acting.actor import Actor, Exploration, MakeSelector
from rlrun.acting.checks import first_fault, is_sound
from rlrun.acting.selector import torch_selector
from rlrun.actions.indices import IndicesAsIds, ListedIndices
from rlrun.actions.sets import best_legal
from rlrun.config.references import load_reference
from rlrun.config.resolve import eval_env
from rlrun.config.schema import Config
from rlrun.envs.calls import EnvCall
from rlrun.envs.reading.tabular import expected_return, optimal_return
from rlrun.envs.registry import open_task, open_vector_env
from rlrun.envs.sets import with_sets
from rlrun.envs.task import Task, require_same_spaces
from rlrun.envs.team_size import for_team
from rlrun.errors import ConfigError, RunError, blaming
from rlrun.evaluation.lanes import IndependentLanes
from rlrun.evaluation.loops import Trace
from rlrun.evaluation.sampling import SamplingSelector
from rlrun.evaluation.trained import load_side
from rlrun.kernels.compiled import bind
from rlrun.networks.network import Network
from rlrun.policy.sampler import Sampler
from rlrun.policy.weights import policy_of
from rlrun.records import (
    AGENT_RETURNS,
    SIDE_RETURNS,
    Array,
    Counters,
    EvalResult,
    Listener,
    Notice,
    Rollout,
    is_grouped,
    nested,
)
from rlrun.seeds import derive_key
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.inputs import InputLayout
from rlrun.system.generators import keeping_generators

DEFAULT_CAP = 10_000


class Episode(NamedTuple):
    total_reward: float
    actions: list[int]  # of the first agent
    capped: bool
    info: dict[
        str, float
    ]  # `success` and the keys of `log.info` that were reported, and the returns of sides and agents
    terminated: bool = False
    loop_reward: float | None = None  # the reward a step, if it was cut off in a loop
    lost: bool = False  # in a turn-based game

    def value(self, metric: str) -> float:
        """An episode that reports no success has failed. A missing key of `log.info` is NaN."""
        return {"success": 0.0, **self.info, "return": self.total_reward}.get(metric, math.nan)


class Evaluator:
    """Plays a network in `task`, with random numbers of its own."""

    def __init__(
        self,
        config: Config,
        task: Task,
        network: Network,
        seed: int,
        stream: str,
        make_selector: MakeSelector | None = None,
    ) -> None:
        """`make_selector` is a learner's faster way to the network's greedy actions."""
        self.network = network
        self.sampler = Sampler(network)  # Set its skill before `open`.
        self._settings = config.eval
        self._seed = seed
        self._stream = stream
        if side := network.task.side:
            with _under_eval_env(config):
                task = with_sets(task.of_side(side), network.config)
        self.task = task.logging(config.log).encoded_as(network.task)
        if config.eval.env or not make_selector:  # Its sets may be larger than any in training.
            self.task = replace(self.task, spec=self.task.spec.with_rooms(task.spec.rooms))
        self.stage = 0  # of the curriculum, for an environment that has one
        self.calls: list[EnvCall] = []  # the callbacks' calls, which each copy gets before it plays
        with _under_eval_env(config):
            if network.task.id_bits and not self.task.id_lists:
                network = IndicesAsIds(network, self.task.spec, self.task.config.name)
                listed = ListedIndices(self.task.spec, self.network.task, IdLists())
                make_selector = make_selector and partial(listed.selector, make_selector)
            require_same_spaces(self.task, for_team(network.config, network.task, self.task.spec, "env"), "env")
        if self.task.spec.rooms != network.task.rooms:
            network = network.with_rooms(self.task.spec.rooms)
            make_selector = None
        self._network = network
        self._make_selector = make_selector or partial(torch_selector, network)
        # Without memory or a stack, the policy is a table over the states.
        self.is_memoryless = network.layout == InputLayout() and not network.config.carry_width
        limit = self.task.step_limit
        self._cap = config.eval.max_episode_steps or limit or DEFAULT_CAP
        self.horizon = min(self._cap, limit or self._cap)

    def open(self, render_mode: str | None = None) -> None:
        """Opens the vector environment, which `play` needs."""
        self.envs = open_vector_env(self.task, 1, self._seed, self._stream, render_mode, lanes_share_episodes=True)
        if self.task.is_stock and self.envs.count > 1:  # These never draw from the global generators.
            with keeping_generators():
                self.task.copies.stop_isolating()
        self._calls_made = 0
        self._is_sound = bind(is_sound, then=(self.envs.rollout, self.envs.rollout.reward))
        exploration = Exploration(self._settings.epsilon, derive_key(self._seed, f"{self._stream}-explore"), False)
        make_selector = self._make_selector
        if not self.sampler.is_greedy:
            key = derive_key(self._seed, f"{self._stream}-sample")
            make_selector = SamplingSelector(self._network, self.sampler, key, self._time_steps)
        parts = (self.envs, self._network, make_selector, exploration)
        self._actor = Actor(*parts, Counters()) if self.envs.count == 1 else IndependentLanes(*parts)

    def play(
        self, episode: int, watch: Callable[[int, int], None] | None = None, on_step: Callable[[], None] | None = None
    ) -> Episode:
        """`watch` gets the episode and the step of each new frame. During `on_step`, the rollout holds that step."""
        envs, actor = self.envs, self._actor
        trace = Trace()
        envs.before_reset = (lambda: watch(episode, len(trace.actions) + 1)) if watch else None
        envs.stage = self.stage
        actor.counters.time_steps = episode << 32
        self._make_new_calls()
        envs.restart({0: episode})
        actor.begin_episodes([0])
        for step in range(self._cap + 1):
            if watch:
                watch(episode, step)
            if step == self._cap:
                break
            rollout = self._step(step)
            trace.add(rollout, 0)
            if on_step:
                on_step()
            if rollout.episode_end.item():
                return self._episode(trace, rollout, 0)
            actor.advance(rollout)
        return self._episode(trace, None, 0)

    def episodes(self, numbers: range, on_step: Callable[[], None] = lambda: None) -> Iterator[Episode]:
        """Plays these episodes, as many at once as there are lanes. `on_step` may raise to cut that short."""
        if isinstance(self._actor, IndependentLanes):
            return self._play_together(self._actor, numbers, on_step)
        return (self.play(episode, on_step=on_step) for episode in numbers)

    @property
    def is_exact(self) -> bool:
        return self.task.model is not None and self.is_memoryless and not self.calls and self.sampler.is_greedy

    def exact_return(self) -> float | None:
        if (model := self.task.model) is None or not self.is_exact:
            return None
        return expected_return(model, best_legal(self.q_table(), model.legal), self.horizon, self._settings.epsilon)

    def exploitability(self, is_training: bool = False) -> float | None:
        """Only a small turn-based game has one."""
        return None

    def optimal_return(self) -> float | None:
        return None if self.task.model is None or self.calls else optimal_return(self.task.model, self.horizon)

    def q_table(self) -> Array:
        """Gives `[states, actions]`, for a discrete observation."""
        observation = self.task.spec.observation
        return self._network.q_values(np.arange(observation.inputs, dtype=observation.dtype)[:, None])

    def _time_steps(self) -> list[int]:
        """Gives each lane's counter, which holds the numbers of its episode and of its step."""
        actor = self._actor
        return actor.time_steps.tolist() if isinstance(actor, IndependentLanes) else [actor.counters.time_steps]

    def _make_new_calls(self) -> None:
        if new := self.calls[self._calls_made :]:
            self.envs.restart(dict.fromkeys(lanes := range(self.envs.count), 0))  # A method may need a reset first.
            self.envs.call(new, lanes)
            self._calls_made += len(new)

    def _episode(self, trace: Trace, last: Rollout | None, lane: int) -> Episode:
        """`last` holds the step that ended the episode, and is None if the cap did."""
        total = float(np.cumsum(trace.rewards)[-1])
        info = self._info(last, lane) if last else self._returns_so_far(lane)
        terminated = bool(last and last.terminal[0, lane].any())
        return Episode(total, trace.actions, not last, info, terminated, None if terminated else trace.loop_reward())

    def _info(self, rollout: Rollout, lane: int) -> dict[str, float]:
        reported = [success for success in rollout.success[0, lane].tolist() if success >= 0]
        found = {"success": sum(reported) / len(reported) if reported else math.nan}
        if rollout.info is not None:
            found |= zip(self.task.info_keys, rollout.info[0, lane].tolist(), strict=True)
        return {name: value for name, value in found.items() if not math.isnan(value)}

    def _returns_so_far(self, lane: int) -> dict[str, float]:
        """Gives the sides' and the agents' returns of an episode that goes on."""
        found = self._info(self.envs.rollout, lane) if self.task.config.is_team else {}
        return {key: value for key, value in found.items() if is_grouped(key)}

    def _step(self, steps_before: int) -> Rollout:
        if not self._is_sound(rollout := self._actor.collect(1), rollout.reward):
            fault = first_fault(rollout, rollout.reward, steps_before)
            raise RunError(f"{self.task.config.name}, in an evaluation, {fault}")
        return rollout

    def _play_together(self, actor: IndependentLanes, wanted: range, on_step: Callable[[], None]) -> Iterator[Episode]:
        """Gives each free lane the next episode, and yields the episodes in order. Surplus lanes play on uncounted."""
        envs = self.envs
        begun = given = wanted.start
        played = {}
        playing: dict[int, tuple[int, Trace]] = {}  # by lane, with the episode's number
        envs.stage = self.stage
        self._make_new_calls()
        while playing or begun < wanted.stop:
            on_step()
            free = [lane for lane in range(envs.count) if lane not in playing]
            # A vector form resets all of its lanes at once, so there the next episodes wait for the longest.
            if begun < wanted.stop and free and (envs.can_replay_actions or not playing):
                numbers = dict(zip(free, itertools.count(begun)))
                envs.restart(numbers)
                actor.begin_episodes(free)
                actor.time_steps[free] = [number << 32 for number in numbers.values()]
                begun += len(free)
                playing |= {lane: (number, Trace()) for lane, number in numbers.items() if number in wanted}
            rollout = self._step(actor.counters.time_steps * envs.count)
            for lane, (number, trace) in list(playing.items()):
                trace.add(rollout, lane)
                if (ended := rollout.episode_end.item(0, lane)) or len(trace.actions) == self._cap:
                    played[number] = self._episode(trace, rollout if ended else None, lane)
                    del playing[lane]
            actor.time_steps += 1
            actor.advance(rollout)
            while given in played:
                yield played.pop(given)
                given += 1


def result_of(played: list[Episode], info_keys: tuple[str, ...], expects_success: bool) -> EvalResult:
    """Sums episodes up, and leaves the paths empty. With `expects_success`, no report of it means a rate of 0."""
    returns = [episode.total_reward for episode in played]
    reported = {key: [one.info[key] for one in played if key in one.info] for key in ("success", *info_keys)}
    info = {key: float(np.mean(reported[key])) for key in info_keys if reported[key]}
    success_rate = sum(reported["success"]) / len(played) if reported["success"] or expects_success else None
    grouped = filter(is_grouped, played[0].info)
    groups = nested({key: float(np.mean([one.value(key) for one in played])) for key in grouped})
    return EvalResult(
        run="",
        weights="",
        episodes=len(played),
        mean_return=float(np.mean(returns)),
        std_return=float(np.std(returns)),
        mean_length=float(np.mean([len(episode.actions) for episode in played])),
        capped=sum(episode.capped for episode in played),
        returns=returns,
        success_rate=success_rate,
        info=info if info_keys else None,
        side_returns=groups.get(SIDE_RETURNS),
        agent_returns=groups.get(AGENT_RETURNS),
    )


def missing_key_warning(key: str) -> Notice:
    return Notice(f"log.info: no episode has had {key!r} in the info of its last step; check the key", is_warning=True)


def users_score(reference: str | None, skill: float = 1.0, seed: int = 0) -> Callable[[Network], float] | None:
    """Gives `eval.scorer` as a function of a network, if there is one."""
    if reference is None:
        return None
    scorer = load_reference(reference, "eval.scorer")

    def score(network: Network) -> float:
        with blaming(reference), chdir(Path.cwd()):
            result = scorer(policy_of(network, skill, seed))
        try:
            value = float(result.item() if isinstance(result, np.ndarray) else result)
        except (TypeError, ValueError):
            keys = f" with the keys {list(result)}" if isinstance(result, Mapping) else ""
            found = "None" if result is None else f"a {type(result).__name__}{keys}"
            raise RunError(f"{reference} returned {found}, and eval.scorer must return one number") from None
        if not math.isfinite(value):
            raise RunError(f"{reference} returned {value}, and a score must be finite")
        return value

    return score


def open_eval_task(config: Config, closers: ExitStack, listener: Listener, lanes: int) -> Task:
    """Opens the environment to evaluate in, with this many copies."""
    if not config.has_env:
        remedy = "name one, as in eval.env.id=Taxi-v4, give eval.scorer, or estimate from logs with --data"
        raise ConfigError("eval.env", f"this run learned from logged episodes, and has no environment; {remedy}")
    unmixed = msgspec.structs.replace(config.network, mixer="none")  # Playing needs no global state.
    with _under_eval_env(config):
        return open_task(eval_env(config, lanes), config.seed, closers, listener, unmixed, load_side)


@contextmanager
def _under_eval_env(config: Config) -> Iterator[None]:
    """Reports a config error under `eval.env`, since the same settings without it worked for training."""
    try:
        yield
    except ConfigError as error:
        if config.eval.env and not error.key.startswith("eval."):
            error.key = f"eval.{error.key}"
        raise
