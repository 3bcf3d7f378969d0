"""Epsilon-greedy acting in every lane."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from rlrun.compiled import bind, is_alive, is_legal, kernel, random_bits, random_unit
from rlrun.config.schema import Schedule, value_at
from rlrun.envs.vector_env import VectorEnv
from rlrun.errors import RunError
from rlrun.learners.learner import UNDECIDED
from rlrun.networks.dense import draw_noise
from rlrun.records import Array, InputLayout, Rollout
from rlrun.seeds import derive_key
from rlrun.training.sights import sights_for

Deciding = Callable[[Rollout, Array | None], Callable[[int], None]]


@kernel
def _explore(
    action: Array,
    legal: Array | None,
    alive: Array | None,
    actions: int,
    key: int,
    tick: int,
    number: int,
    epsilon: float,
) -> int:
    """Give each agent a random legal action, or UNDECIDED. Returns how many are undecided; -1 if one has none."""
    stream, draws, undecided = random_bits(key, number), 0, 0
    for lane in range(action.shape[1]):
        for agent in range(action.shape[2]):
            at, choices = (tick, lane, agent), 0
            if not is_alive(alive, at):
                action[at] = 0
                continue
            for candidate in range(actions):
                choices += is_legal(legal, at, candidate)
            if not choices:
                return -1
            chosen = UNDECIDED
            if random_unit(stream, draws) < epsilon:
                to_skip = int(random_unit(stream, draws + 1) * choices)
                while to_skip >= 0:
                    chosen += 1
                    to_skip -= is_legal(legal, at, chosen)
            action[at] = chosen
            undecided += chosen == UNDECIDED
            draws += 2
    return undecided


class Actor:
    """`deciding` gives the choices of those who do not explore. `noise_width` above 0 gives each agent own noise."""

    def __init__(
        self,
        lanes: VectorEnv,
        deciding: Deciding,
        epsilon: float | Schedule,
        key: int,
        layout: InputLayout,
        noise_width: int = 0,
    ) -> None:
        self._lanes, self._epsilon, self._noise_key = lanes, epsilon, derive_key(key, "noise")
        steps, actions = lanes.rollout, lanes.task.spec.action.count
        self._explore = bind(_explore, steps.action, steps.legal, steps.alive, actions, key, then=(int, int, float))
        self.sights = sights_for(steps, layout)
        self._noise = np.zeros((steps.action[0].size, noise_width), np.float32) if noise_width else None
        self._decide = deciding(steps._replace(obs=self.sights.rows), self._noise)

    def collect(self, ticks: int, ticks_before: int, steps_before: int) -> float:
        """Fill the lanes' first `ticks` ticks. Returns the seconds that the environment took."""
        lanes, env_seconds = self._lanes, 0.0
        for tick in range(ticks):
            epsilon = value_at(self._epsilon, steps_before + tick * lanes.count)
            undecided = self._explore(tick, ticks_before + tick, epsilon)
            if undecided > 0:
                if self._noise is not None:
                    draw_noise(self._noise, self._noise_key, ticks_before + tick)
                self._decide(tick)
            elif undecided < 0:
                raise self._no_legal_action(tick)
            started = perf_counter()
            lanes.step(tick)
            env_seconds += perf_counter() - started
            self.sights.push(tick)
        return env_seconds

    def _no_legal_action(self, tick: int) -> RunError:
        assert self._lanes.rollout.legal is not None
        lane, agent = np.argwhere(~self._lanes.rollout.legal[tick].any(axis=-1))[0]
        return RunError(
            f"{self._lanes.task.config.name}, lane {lane}: agent {agent} has no legal action, and its episode "
            "goes on; the environment must terminate there or allow an action"
        )
