"""`stepping: table`: all lanes stepped from the environment's transition table, in one compiled call."""

import sys
from typing import Any, NamedTuple

import numpy as np

from rlrun.compiled import bind, inlined, kernel, random_bits, random_unit
from rlrun.envs.lanes import Lanes, Site
from rlrun.envs.tabular import TabularModel
from rlrun.envs.task import Task
from rlrun.errors import ConfigError
from rlrun.records import Array, Steps
from rlrun.seeds import derive_key


class Walkers(NamedTuple):
    state: Array
    age: Array
    episode: Array
    start_below: Array  # [states]: the chance of starting in this state or an earlier one
    step_limit: int
    key: int


@inlined
def _chance(walkers: Walkers, lane: int) -> float:
    return random_unit(random_bits(random_bits(walkers.key, lane), walkers.episode[lane]), walkers.age[lane])


@inlined
def _show(state: int, legal_in: Any, obs: Array, legal: Any, row: int, lane: int) -> None:
    obs[row, lane, 0, 0] = state
    if legal is not None:
        for action in range(legal.shape[3]):
            legal[row, lane, 0, action] = legal_in[state, action]


@inlined
def _move(model: TabularModel, walkers: Walkers, lane: int, action: int) -> tuple[float, bool, bool]:
    """Returns the reward, and whether the episode terminated and whether it ended."""
    walkers.age[lane] += 1
    state, chance, outcome = walkers.state[lane], _chance(walkers, lane), 0
    for candidate in range(model.probability.shape[2]):
        if chance >= 0 and model.probability[state, action, candidate] > 0:
            outcome = candidate
            chance -= model.probability[state, action, candidate]
    walkers.state[lane] = model.next_state[state, action, outcome]
    terminal = model.terminal[state, action, outcome]
    return model.reward[state, action, outcome], terminal, terminal or walkers.age[lane] >= walkers.step_limit


@kernel
def _begin(model: TabularModel, walkers: Walkers, steps: Steps, row: int, lane: int, episode: int) -> None:
    walkers.episode[lane], walkers.age[lane] = episode, 0
    walkers.state[lane] = np.searchsorted(walkers.start_below, _chance(walkers, lane), side="right")
    _show(walkers.state[lane], model.legal, steps.obs, steps.legal, row, lane)


@kernel
def _step(model: TabularModel, walkers: Walkers, steps: Steps, tick: int) -> None:
    for lane in range(len(walkers.state)):
        reward, terminal, ended = _move(model, walkers, lane, steps.action[tick, lane, 0])
        steps.reward[tick, lane, 0], steps.terminal[tick, lane, 0] = reward, terminal
        steps.episode_end[tick, lane], steps.age[tick, lane] = ended, walkers.age[lane]
        if ended:
            _show(walkers.state[lane], model.legal, steps.final_obs, steps.final_legal, tick, lane)
            _begin(model, walkers, steps, tick + 1, lane, walkers.episode[lane] + 1)
        else:
            _show(walkers.state[lane], model.legal, steps.obs, steps.legal, tick + 1, lane)


@kernel
def _retrace(model: TabularModel, walkers: Walkers, steps: Steps, lane: int, action: int) -> bool:
    ended = _move(model, walkers, lane, action)[2]
    _show(walkers.state[lane], model.legal, steps.obs, steps.legal, 0, lane)
    return not ended


class TableLanes(Lanes):
    can_retrace = True

    def __init__(self, task: Task, site: Site) -> None:
        if task.model is None:
            needs = "FrozenLake, CliffWalking or Taxi as Gymnasium ships it, with no wrapper or fickle passenger"
            raise ConfigError("env.stepping", f"`table` needs a table that is the whole dynamics: {needs}")
        super().__init__(task, site)
        self.steps.success[:] = -1
        state, age, episode = np.zeros((3, self.count), np.int64)
        below = np.cumsum(task.model.start)
        walkers = Walkers(
            state, age, episode, below / below[-1], task.step_limit or sys.maxsize, derive_key(site.seed, site.stream)
        )
        fixed = (task.model, walkers, self.steps)
        self._begin = bind(_begin, *fixed, 0, then=(int, int))
        self._step = bind(_step, *fixed, then=(int,))
        self._retrace = bind(_retrace, *fixed, then=(int, int))

    def restart(self, episodes: dict[int, int]) -> None:
        for lane, episode in episodes.items():
            self._begin(lane, episode)

    def step(self, tick: int) -> None:
        self._step(tick)

    def retrace(self, lane: int, action: Array) -> bool:
        return bool(self._retrace(lane, action.item()))

    def close(self) -> None:
        """A table holds nothing open."""
