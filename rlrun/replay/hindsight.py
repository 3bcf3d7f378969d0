"""Hindsight replay (Andrychowicz et al., 2017): part of each batch gets a goal that its episode reached later."""

from functools import partial
from typing import Any

import numpy as np

from rlrun.config.schema import Config
from rlrun.kernels.compiled import Step, bind, kernel, random_bits, random_unit, row_of
from rlrun.records import BEFORE_EPISODE, Array, Rollout
from rlrun.replay import sampling
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.ring import moved
from rlrun.replay.visits import Visits, bonus_at
from rlrun.seeds import derive_key
from rlrun.spaces.goals import Goals
from rlrun.spaces.inputs import InputLayout

_FURTHEST_GOAL = 1000  # steps ahead
_GOING_ON, _TERMINAL = range(2)


class HindsightReplay(LiveReplay):
    """The environment judges the new goals, so a batch is drawn from Python. Its first rows are the ones with those."""

    goals: Goals

    def __init__(self, config: Config, example: Rollout, layout: InputLayout, goals: Goals) -> None:
        self.goals = goals
        rows = max(round(float(config.algorithm.hindsight) * config.draws), 1)
        self._path = np.zeros((rows, config.algorithm.resolved_n_step + 1), np.int64)
        self._goal_slots = np.zeros(rows, np.int64)
        self._rewards = np.zeros((rows, config.algorithm.resolved_n_step))
        self._ends = np.zeros(self._rewards.shape, bool)
        self._new_goals = np.zeros((rows, len(goals.desired)), example.obs.dtype)
        self._extremes = np.array([[np.inf, -np.inf]] * 2)  # of the rewards of steps that go on, and of terminal ones
        super().__init__(config, example, layout)
        self._note_rewards = bind(_note_rewards, self._extremes, then=(example,))
        self.add = self._add

    def learned_rewards(self, slots: Array) -> tuple[Array, Array]:
        """Adds a few rewards for reaching a goal, which the agent may never have earned itself."""
        rewards, terminal = super().learned_rewards(slots)
        if not len(few := slots[::20]):
            return rewards, terminal
        reached = self._goals_at((few + self.lanes) % len(self.ring.starts), self.goals.achieved)
        new = self._rewards_for(few, reached, self._goals_at(few, self.goals.desired), reached)[:, None]
        return np.concatenate((rewards, new), dtype=rewards.dtype), np.concatenate((terminal, np.zeros_like(new, bool)))

    def _add(self, rollout: Rollout) -> None:
        self._note_rewards(rollout)
        self._add_steps(rollout)

    def _arrays(self) -> dict[str, Array]:
        return super()._arrays() | {"reward_extremes": self._extremes}

    def _draw_into(self, batch: Any) -> None:
        super()._draw_into(batch)
        ring, settings = self.ring, self.sampling
        key = derive_key(settings.key, "goals")
        choose = Step(
            _choose_goals, (self._path, self._goal_slots, batch.slot, ring.starts, self.lanes, key, self._update)
        )
        filled = (batch.reward[:, 0], batch.discount[:, 0], batch.next_frame_indices[:, -1])
        factors = (float(settings.gamma), settings.n_step, settings.reward_factor)
        later = [Step(_sum_returns, (*filled, self._path, self._rewards, self._ends, self.visits, *factors))]
        later += sampling.next_state_steps(ring, settings, batch) if self._rewards.shape[1] > 1 else []
        for obs, indices in ((batch.obs, batch.frame_indices), (batch.next_obs, batch.next_frame_indices)):
            later.append(
                Step(_write_goals, (obs[:, 0], indices, self._new_goals, self.goals.desired, ring.obs.shape[2]))
            )
        self._draw += [choose.bound(), self._judge, *(step.bound() for step in later)]

    def _judge(self) -> None:
        """Fills in the reward and the ending of each step of the paths, for the new goals."""
        goals, length = self.goals, self._rewards.shape[1]
        slots = self._path[:, :-1].ravel()
        self._new_goals[:] = self._goals_at(self._goal_slots, goals.achieved)
        achieved = self._goals_at(self._path[:, 1:].ravel(), goals.achieved)
        old, new = self._goals_at(slots, goals.desired), self._new_goals.repeat(length, axis=0)
        self._rewards.ravel()[:] = rewards = self._rewards_for(slots, achieved, old, new)
        is_terminal = self.ring.terminal[slots, 0]
        if goals.knows_endings:
            ends = goals.endings(achieved, new)
            if is_terminal.any():
                ends[is_terminal] |= ~goals.endings(achieved[is_terminal], old[is_terminal])
        else:
            ends = self._ends_by_goal(rewards) | (is_terminal & ~self._ends_by_goal(self.ring.reward[slots, 0]))
        self._ends.ravel()[:] = ends

    def _rewards_for(self, slots: Array, achieved: Array, old: Array, new: Array) -> Array:
        """What a step paid beyond `compute_reward`, such as a crash's penalty, is the same for every goal."""
        rewards_for = partial(self.goals.rewards, achieved)
        beyond = self.ring.reward[slots, 0] - rewards_for(old).astype(np.float32)
        return np.asarray(rewards_for(new).astype(np.float32) + beyond)

    def _ends_by_goal(self, rewards: Array) -> Array:
        """Without `compute_terminated`: a reward ends the episode if no step that went on has ever paid as much.

        That takes an episode that has terminated, or else rewards that have all been equal so far.
        """
        (least, greatest), has_terminated = self._extremes[_GOING_ON], np.isfinite(self._extremes[_TERMINAL, 0])
        return np.asarray((rewards > np.float32(greatest)) & (has_terminated or least == greatest))

    def _goals_at(self, slots: Array, columns: Array) -> Array:
        return np.take(self.ring.obs[slots, 0], columns, axis=1)


@kernel
def _note_rewards(extremes: Array, rollout: Rollout) -> None:
    for t in range(len(rollout.action)):
        for lane in range(rollout.reward.shape[1]):
            if rollout.episode_step[t, lane]:
                own = extremes[np.int64(rollout.terminal[t, lane, 0])]
                own[0] = min(own[0], rollout.reward[t, lane, 0])
                own[1] = max(own[1], rollout.reward[t, lane, 0])


@kernel
def _choose_goals(
    path: Array, goal_slots: Array, slots: Array, starts: Array, lanes: int, key: int, update: int
) -> None:
    """Draws a later observation of each row's episode. A path has the slots from the row's on, and repeats its last."""
    stream = random_bits(key, update)
    for row in range(len(path)):
        slot = slots[row]
        for step in range(path.shape[1]):
            path[row, step] = slot
            slot = moved(slot, lanes * starts[slot], len(starts))
        slot = slots[row]
        steps = 0
        while starts[slot] and steps < _FURTHEST_GOAL:
            slot = moved(slot, lanes, len(starts))
            steps += 1
        goal_slots[row] = moved(slot, -lanes * int(random_unit(stream, row) * steps), len(starts))


@kernel
def _sum_returns(
    reward: Array,
    discount: Array,
    next_slots: Array,
    path: Array,
    rewards: Array,
    ends: Array,
    visits: Visits,
    gamma: float,
    n_step: int,
    reward_factor: float,
) -> None:
    """An n-step return stops where the new goal ends the episode, and bootstraps where only the old one did."""
    for row in range(len(path)):
        total = 0.0
        product = 1.0
        step = 0
        while step < n_step and product and path[row, step + 1] != path[row, step]:
            total += product * (rewards[row, step] * reward_factor + bonus_at(visits, path[row, step + 1]))
            product *= 0.0 if ends[row, step] else gamma
            step += 1
        reward[row] = total
        discount[row] = product
        next_slots[row] = path[row, step]


@kernel
def _write_goals(obs: Array, frame_indices: Array, goals: Array, columns: Array, width: int) -> None:
    for row in range(len(goals)):
        own, goal = row_of(obs, row), row_of(goals, row)
        for place in range(frame_indices.shape[1]):
            for entry in range(len(columns) if frame_indices[row, place] != BEFORE_EPISODE else 0):
                own[place * width + columns[entry]] = goal[entry]
