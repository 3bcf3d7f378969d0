"""Judging a network by raw returns: played episodes, or the exact mean where the transition table is known."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlrun.config.references import load_reference
from rlrun.config.resolve import eval_env
from rlrun.config.schema import Config
from rlrun.envs.registry import inspect_task, open_vector_env
from rlrun.envs.tabular import expected_return, optimal_return
from rlrun.envs.task import Task, require_same_spaces
from rlrun.errors import ConfigError, RunError, blaming
from rlrun.learners.torch_learner import deciding_with
from rlrun.networks.network import Network, best_legal
from rlrun.networks.scorer import Scorer, ScorerAsPlayer
from rlrun.policy.weights import load_weights, network_from, policy_of
from rlrun.records import Array, InputLayout, Listener
from rlrun.seeds import derive_key
from rlrun.training.actor import Actor, Deciding
from rlrun.training.hardware import announcing_compilation, choose_device, using_threads

DEFAULT_CAP = 10_000


class Episode(NamedTuple):
    total_reward: float
    actions: list[int]  # the first agent's
    capped: bool


class Evaluator:
    """Has an environment and random numbers of its own, so that it never changes what is learned."""

    def __init__(
        self, config: Config, network: Network, seed: int, stream: str, deciding: Deciding | None = None
    ) -> None:
        """`deciding` is a learner's faster way to the network's choices."""
        self._settings, self._seed, self._stream, self.network = config.eval, seed, stream, network
        if not config.has_env:
            remedy = "name one, as in eval.env.id=Taxi-v4, or for a score alone give eval.scorer"
            raise ConfigError("eval.env", f"this run learned from logged episodes, and has no environment; {remedy}")
        self.stage = 0  # of the curriculum, for an environment that has one
        with _under_eval_env(config):
            self.task: Task = inspect_task(eval_env(config))
            if isinstance(network, Scorer):
                network, deciding = _as_player(network, self.task), None
            require_same_spaces(self.task, network.task, "env")
        self._network, self._deciding = network, deciding or partial(deciding_with, network)
        self.is_memoryless = network.layout == InputLayout()  # only then is the policy a table over the states
        limit = self.task.step_limit
        self._cap = config.eval.max_episode_steps or limit or DEFAULT_CAP
        self._horizon = min(self._cap, limit or self._cap)

    def open(self, closers: ExitStack, render_mode: str | None = None) -> None:
        """Needed before `play`."""
        self.lanes = closers.enter_context(
            closing(open_vector_env(self.task, 1, self._seed, self._stream, render_mode))
        )
        key = derive_key(self._seed, f"{self._stream}-explore")
        self._actor = Actor(self.lanes, self._deciding, self._settings.epsilon, key, self._network.layout)

    def play(
        self, episode: int, watch: Callable[[int, int], None] | None = None, on_step: Callable[[], None] | None = None
    ) -> Episode:
        """`watch` gets the episode and the step of each new frame. During `on_step`, the lanes hold the step."""
        lanes, steps, total = self.lanes, self.lanes.rollout, 0.0
        actions: list[int] = []
        lanes.before_reset = (lambda: watch(episode, len(actions) + 1)) if watch else None
        lanes.stage = self.stage
        lanes.restart({0: episode})
        self._actor.sights.begin_episodes([0])
        for step in range(self._cap + 1):
            if watch:
                watch(episode, step)
            if step == self._cap:
                break
            self._actor.collect(1, (episode << 32) + step, 0)
            total += (
                steps.reward.item()
                if steps.reward_weight is None
                else float(np.vdot(steps.reward_weight, steps.reward))
            )
            actions.append(steps.action.item(0))
            if not math.isfinite(total):
                raise RunError(
                    f"{self.task.config.name}, lane 0, step {step + 1} of an evaluation: the reward is {total}"
                )
            if on_step:
                on_step()
            if steps.episode_end.item():
                return Episode(total, actions, capped=False)
            self._actor.sights.carry_over(1)
        return Episode(total, actions, capped=True)

    def mean_return(self, should_stop: Callable[[], bool]) -> float | None:
        """Exact where that is known. None if it was told to stop first."""
        if (exact := self.exact_return()) is not None:
            return exact
        totals = [self.play(episode).total_reward for episode in range(self._settings.episodes) if not should_stop()]
        return float(np.mean(totals)) if len(totals) == self._settings.episodes else None

    def exact_return(self) -> float | None:
        if (model := self.task.model) is None or not self.is_memoryless:
            return None
        return expected_return(model, best_legal(self.q_table(), model.legal), self._horizon, self._settings.epsilon)

    def optimal_return(self) -> float | None:
        return None if self.task.model is None else optimal_return(self.task.model, self._horizon)

    def q_table(self) -> Array:
        """For a discrete observation: `[states, actions]`."""
        observation = self.task.spec.observation
        return self._network.q_values(np.arange(observation.inputs, dtype=observation.dtype)[:, None])


def evaluator_of_weights(
    config: Config, weights: Path, seed: int, stream: str, closers: ExitStack, listener: Listener
) -> Evaluator:
    closers.enter_context(using_threads(config.threads))
    closers.enter_context(announcing_compilation(listener))
    saved = load_weights(weights)
    evaluator = Evaluator(config, network_from(saved).to(choose_device(config)), seed, stream)
    evaluator.stage = saved["stage"]
    return evaluator


def users_score(reference: str | None) -> Callable[[Network], float] | None:
    """`eval.scorer`, where there is one."""
    if reference is None:
        return None
    scorer = load_reference(reference, "eval.scorer")

    def score(network: Network) -> float:
        with blaming(reference):
            value = float(scorer(policy_of(network)))
        if not math.isfinite(value):
            raise RunError(f"{reference} returned {value}, and a score must be finite")
        return value

    return score


def _as_player(scorer: Scorer, task: Task) -> Network:
    spec, width = task.spec, scorer.task.observation.width
    if spec.team or spec.observation.kind == "frames" or spec.action.shape:
        raise ConfigError(
            "env", "must have one agent, no images, and Discrete actions whose indices are the logged ids"
        )
    if spec.observation.inputs != width and not (scorer.task.pads_states and spec.observation.inputs < width):
        problem = f"the logged states have {width} values, and {task.config.name} has {spec.observation.describe()}"
        raise ConfigError("env", problem)
    return ScorerAsPlayer(scorer, spec)


@contextmanager
def _under_eval_env(config: Config) -> Iterator[None]:
    """The same settings worked for training, so a fault lies in what `eval.env` changed."""
    try:
        yield
    except ConfigError as error:
        if config.eval.env and not error.key.startswith("eval."):
            error.key = f"eval.{error.key}"
        raise
