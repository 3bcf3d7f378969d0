"""Judging a network by raw returns: played episodes, or the exact mean where the transition table is known."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import numpy as np

from rlrun.config.references import load_reference
from rlrun.config.resolve import eval_env
from rlrun.config.schema import Config
from rlrun.envs.protocols import inspect_task, open_lanes
from rlrun.envs.tabular import expected_return, optimal_return
from rlrun.envs.task import Task
from rlrun.errors import ConfigError, RunError, blaming
from rlrun.networks.network import Network, best_legal
from rlrun.policy.policy import Policy
from rlrun.records import Array, Layout
from rlrun.seeds import derive_key
from rlrun.training.actor import Actor, Deciding
from rlrun.training.parts import require_same_spaces

DEFAULT_CAP = 10_000


class Episode(NamedTuple):
    total_reward: float
    actions: list[int]  # the first agent's
    capped: bool


class Evaluator:
    """Has an environment and random numbers of its own, so that it never changes what is learned."""

    def __init__(self, config: Config, network: Network, deciding: Deciding, seed: int, stream: str) -> None:
        self._settings, self._network, self._deciding = config.eval, network, deciding
        self._seed, self._stream = seed, stream
        self.stage = 0  # of the curriculum, for an environment that has one
        with _under_eval_env(config):
            self.task: Task = inspect_task(eval_env(config))
            require_same_spaces(self.task, network.task, "env")
        self.is_memoryless = network.layout == Layout()  # only then is the policy a table over the states
        limit = self.task.step_limit
        self._cap = config.eval.max_episode_steps or limit or DEFAULT_CAP
        self._horizon = min(self._cap, limit or self._cap)
        self._scorer = load_reference(config.eval.scorer, "eval.scorer") if config.eval.scorer else None

    def open(self, closers: ExitStack, render_mode: str | None = None) -> None:
        """Needed before `play`."""
        self.lanes = closers.enter_context(closing(open_lanes(self.task, 1, self._seed, self._stream, render_mode)))
        key = derive_key(self._seed, f"{self._stream}-explore")
        self._actor = Actor(self.lanes, self._deciding, self._settings.epsilon, key, self._network.layout)

    def play(self, episode: int, watch: Callable[[int, int], None] | None = None) -> Episode:
        """`watch` is called with the episode and the step whenever there is a new frame to draw."""
        lanes, steps, total = self.lanes, self.lanes.steps, 0.0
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
            total += steps.reward.item() if steps.share is None else float(np.vdot(steps.share, steps.reward))
            actions.append(steps.action.item(0))
            if not math.isfinite(total):
                raise RunError(
                    f"{self.task.config.name}, lane 0, step {step + 1} of an evaluation: the reward is {total}"
                )
            if steps.episode_end.item():
                return Episode(total, actions, capped=False)
            self._actor.sights.carry_over(1)
        return Episode(total, actions, capped=True)

    def judge(self, should_stop: Callable[[], bool]) -> float | None:
        """The number that "best" is chosen by. None if it was told to stop first."""
        if (known := self.score()) is not None or (known := self.exact_return()) is not None:
            return known
        totals = [self.play(episode).total_reward for episode in range(self._settings.episodes) if not should_stop()]
        return float(np.mean(totals)) if len(totals) == self._settings.episodes else None

    def score(self) -> float | None:
        if self._scorer is None:
            return None
        with blaming(f"{self._settings.scorer}"):
            score = float(self._scorer(Policy(self._network)))
        if not math.isfinite(score):
            raise RunError(f"{self._settings.scorer} returned {score}, and a score must be finite")
        return score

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


@contextmanager
def _under_eval_env(config: Config) -> Iterator[None]:
    """The same settings worked for training, so a fault lies in what `eval.env` changed."""
    try:
        yield
    except ConfigError as error:
        if config.eval.env:
            error.key = f"eval.{error.key}"
        raise
