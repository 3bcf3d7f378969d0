"""`stepping: table`: all lanes stepped from the environment's transition table, in one compiled call."""

import sys
from typing import Any, NamedTuple

import numpy as np

from rlrun.envs.reading.tabular import TabularModel
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.errors import ConfigError
from rlrun.kernels.compiled import bind, inlined, kernel, random_bits, random_unit
from rlrun.records import Array, Rollout
from rlrun.seeds import derive_key


class LaneStates(NamedTuple):
    """The first three arrays are `[lanes]`."""

    state: Array
    episode_step: Array
    episode: Array
    start_cdf: Array  # [states]: The chance of starting in this state or an earlier one.
    step_limit: int
    key: int


@inlined
def _uniform(lanes: LaneStates, lane: int) -> float:
    return random_unit(random_bits(random_bits(lanes.key, lane), lanes.episode[lane]), lanes.episode_step[lane])


@inlined
def _observe(state: int, legal_in: Any, obs: Array, legal: Any, row: int, lane: int) -> None:
    obs[row, lane, 0, 0] = state
    if legal is not None:
        for action in range(legal.shape[3]):
            legal[row, lane, 0, action] = legal_in[state, action]


@inlined
def _move(model: TabularModel, lanes: LaneStates, lane: int, action: int) -> tuple[float, bool, bool]:
    """Step one lane. Returns the reward, whether the episode terminated, and whether it ended in any way."""
    lanes.episode_step[lane] += 1
    state = lanes.state[lane]
    chance = _uniform(lanes, lane)
    outcome = 0
    for candidate in range(model.probability.shape[2]):
        if chance >= 0 and model.probability[state, action, candidate] > 0:
            outcome = candidate
            chance -= model.probability[state, action, candidate]
    lanes.state[lane] = model.next_state[state, action, outcome]
    terminal = model.terminal[state, action, outcome]
    return model.reward[state, action, outcome], terminal, terminal or lanes.episode_step[lane] >= lanes.step_limit


@kernel
def _reset(model: TabularModel, lanes: LaneStates, rollout: Rollout, row: int, lane: int, episode: int) -> None:
    lanes.episode[lane] = episode
    lanes.episode_step[lane] = 0
    lanes.state[lane] = np.searchsorted(lanes.start_cdf, _uniform(lanes, lane), side="right")
    _observe(lanes.state[lane], model.legal, rollout.obs, rollout.legal, row, lane)


@kernel
def _step(model: TabularModel, lanes: LaneStates, rollout: Rollout, t: int) -> None:
    for lane in range(len(lanes.state)):
        reward, terminal, ended = _move(model, lanes, lane, rollout.action[t, lane, 0])
        rollout.reward[t, lane, 0] = reward
        rollout.terminal[t, lane, 0] = terminal
        rollout.episode_end[t, lane] = ended
        rollout.episode_step[t, lane] = lanes.episode_step[lane]
        if ended:
            _observe(lanes.state[lane], model.legal, rollout.final_obs, rollout.final_legal, t, lane)
            _reset(model, lanes, rollout, t + 1, lane, lanes.episode[lane] + 1)
        else:
            _observe(lanes.state[lane], model.legal, rollout.obs, rollout.legal, t + 1, lane)


@kernel
def _replay_action(model: TabularModel, lanes: LaneStates, rollout: Rollout, lane: int, action: int) -> bool:
    ended = _move(model, lanes, lane, action)[2]
    _observe(lanes.state[lane], model.legal, rollout.obs, rollout.legal, 0, lane)
    return not ended


class TableVectorEnv(VectorEnv):
    can_replay_actions = True

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        if task.model is None:
            needs = "FrozenLake, CliffWalking or Taxi as Gymnasium ships it, with no wrapper or fickle passenger"
            raise ConfigError("env.stepping", f"`table` needs a table that is the whole dynamics: {needs}")
        super().__init__(task, setup)
        state, episode_step, episode = np.zeros((3, self.count), np.int64)
        cdf = np.cumsum(task.model.start)
        limit = task.step_limit or sys.maxsize
        key = derive_key(setup.seed, setup.stream)
        fixed = (task.model, LaneStates(state, episode_step, episode, cdf / cdf[-1], limit, key), self.rollout)
        self._reset = bind(_reset, *fixed, 0, then=(int, int))
        self.compiled_step = self._step = bind(_step, *fixed, then=(int,))
        self._replay_action = bind(_replay_action, *fixed, then=(int, int))

    def restart(self, episodes: dict[int, int]) -> None:
        for lane, episode in episodes.items():
            self._reset(lane, episode)

    def step(self, t: int) -> None:
        self._step(t)

    def replay_action(self, lane: int, action: Array) -> bool:
        return bool(self._replay_action(lane, action.item()))
