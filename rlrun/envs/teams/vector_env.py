"""The vector environment for teams, which steps a `Team` of any convention in each lane."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig
from rlrun.envs.conventions import ConventionError, call_env, described
from rlrun.envs.lineup import Lineup, patterns_of_sides, places_of_sides
from rlrun.envs.making.make import nested_envs, require_limit
from rlrun.envs.reading.masks import find_mask, recording
from rlrun.envs.reading.spaces import box_bounds
from rlrun.envs.reading.statistics import running_statistics
from rlrun.envs.task import NO_STATE, Task, ambiguous_masks
from rlrun.envs.teams.tally import Tally, reward_weights
from rlrun.envs.teams.team import Team, TeamObservation, TeamStep
from rlrun.envs.vector_env import AdapterVectorEnv, LaneRows, VectorEnvSetup
from rlrun.errors import ConfigError
from rlrun.records import Array
from rlrun.spaces.task import Member, TaskSpec

_STATE = "the global state"
_STATE_METHODS = ("get_state", "get_global_state", "global_state", "state")


def inspect_team(config: EnvConfig, team: Team, with_state: bool) -> Task:
    require_limit(config, team.step_limit)
    statistics = tuple(running_statistics(team.env))
    try:
        with recording(team.env):
            first = team.reset(0, 0)
            members = team.members()
            one = int(np.argmax(first.alive))
            found = find_mask(config, team.env, members[one].action, first.masks[one], team.agent_key(one))
        state = call_env(_STATE, team.state) if with_state else None
        state_width = 0 if state is None else len(_flat(state))
    except ConventionError as error:
        raise ConfigError(config.name_key, f"{config.name} is no {config.api} environment: {error}") from None
    masks = [found.mask if found.source and agent == one else mask for agent, mask in enumerate(first.masks)]
    has_masks = bool(found.source) or any(mask is not None for mask in masks)
    lacks_one = (mask is None and alive and not found.source for mask, alive in zip(masks, first.alive, strict=True))
    gives_masks = tuple(has_masks and not lacks for lacks in lacks_one)
    refusals = (*ambiguous_masks(config, members, masks), *statistics)
    if config.sides:
        task = _task_of_sides(team, members, gives_masks, state_width, refusals)
    else:
        task = team.task(replace(TaskSpec.of_team(members, state_width), gives_masks=gives_masks), members, refusals)
    if with_state and state is None:
        task = dataclasses.replace(task, notices=(*task.notices, _without_state(team)))
    return task.with_mask(found)


def _task_of_sides(
    team: Team,
    members: list[Member],
    gives_masks: tuple[bool, ...],
    state_width: int,
    refusals: tuple[ConfigError, ...],
) -> Task:
    """Describes the sides that learn. An `eval.env` may give every side a player, and then all are described."""
    places = places_of_sides(team.config, [member.name for member in members])
    spaces = team.observation_spaces()
    bounds = {}
    for side, own in places.items():
        is_alike = len({members[place].observation for place in own}) == 1
        bounds[side] = box_bounds([spaces[place] for place in own if spaces]) if is_alike else {}
    lineup = Lineup(tuple(members), gives_masks, state_width, places, bounds, patterns_of_sides(team.config))
    specs = [lineup.spec_of(places[side], side) for side in team.config.learning_sides or places]
    task = team.task(specs[0] if len(specs) == 1 else TaskSpec.of_sides(specs), members, refusals)
    return dataclasses.replace(task, lineup=lineup, bounds=bounds[specs[0].side] if len(specs) == 1 else {})


def _without_state(team: Team) -> str:
    """Gives the notice that no global state was found. It names any method that looks like one."""
    others = [name for name in _STATE_METHODS if name != team.state_method]
    names = (name for layer in nested_envs(team.env) for name in others if callable(getattr(layer, name, None)))
    unread = next((f", which can return {name}()" for name in names), "")
    return f"{NO_STATE}; to give one, add a method {team.state_method}(){unread}"


class TeamVectorEnv(AdapterVectorEnv):
    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        self._own_actions = np.arange(task.spec.action.count) < [[member.action.count] for member in self._members]
        # In a branch that an agent lacks, the first choice is the only one.
        first_choices = [branch.start for branch in task.spec.action.branches[1:]]
        self._own_actions[:, first_choices] = True
        self._branches = [len(member.action.branches) for member in self._members]
        self._alive: list[list[bool]] = [[] for _ in range(self.count)]
        # For each lane: the agents that have left, each with the success that it reported then, or -1.
        self._left_with: list[dict[int, int]] = [{} for _ in range(self.count)]
        self._pickables = [member.observation.pickable for member in self._members]
        self._tally = Tally(task, self.count)

    def step(self, t: int) -> None:
        for lane in range(self.count):
            if self._located(self._record_step, lane, t).ended:
                self._end_episode(t, lane)

    def replay_action(self, lane: int, action: Array) -> bool:
        return not self._located(self._step, lane, action, self._rows[0][lane], self._final_rows[0][lane]).ended

    def _begin(self, lane: int, seed: int) -> TeamObservation:
        """Resets one copy."""
        copy = self._copies[lane]
        episode = self._episodes[lane] if self.stage is None else self.stage
        first: TeamObservation = copy.reset(partial(copy.env.reset, seed, episode), seed)
        if (agents := len(first.alive)) != len(self.task.everyone):
            raise ConventionError("reset()", f"{agents} agents", f"{len(self.task.everyone)}, as in the first episode")
        return first

    def _play(self, lane: int, actions: list[Any]) -> TeamStep:
        """Steps one copy."""
        step: TeamStep = self._copies[lane].step(actions)
        self._tally.add(lane, self._alive[lane], step.rewards)
        return step

    def _choices(self, action: Array) -> list[Any]:
        """Gives what each agent's decoder takes."""
        chosen: list[Any] = self.task.spec.action.of_each_agent(action).tolist()
        if self.task.spec.action.bins:
            return [own[:count] for own, count in zip(chosen, self._branches, strict=True)]
        return chosen

    def _mean_weights(self, acted: list[bool]) -> Array:
        return reward_weights(acted, "mean")

    def _reset_copy(self, lane: int, seed: int, rows: LaneRows) -> None:
        first = self._begin(lane, seed)
        self._left_with[lane] = {}
        self._tally.returns[lane] = 0
        self._observe(lane, first, [False] * len(self._members), rows)

    def _record_step(self, lane: int, t: int) -> TeamStep:
        rollout = self.rollout
        acted = self._alive[lane]
        step = self._step(lane, rollout.action[t, lane], self._rows[t + 1][lane], self._final_rows[t][lane])
        rollout.reward[t, lane] = step.rewards
        rollout.terminal[t, lane] = step.terminal
        if rollout.reward_weight is not None and self.task.config.team_reward == "mean":
            rollout.reward_weight[t, lane] = self._mean_weights(acted)
        if step.ended or any(step.terminal):
            rollout.success[t, lane] = self._successes(lane, step, acted)
        self._record_end(t, lane, step.ended, step.infos)
        if rollout.info is not None:  # An evaluation may stop an episode at any step.
            self._tally.write(lane, rollout.info[t, lane])
        return step

    def _successes(self, lane: int, step: TeamStep, acted: list[bool]) -> list[int]:
        """An agent without a report of its own takes the step's shared one, or else has failed if others report."""
        left_with = self._left_with[lane]
        shared = self._success(lane, step.success.shared)
        own = [max(self._success(lane, one), left_with.get(agent, -1)) for agent, one in enumerate(step.success.own)]
        if step.ended and shared < 0 and max(left_with.values(), default=-1) >= 0:
            shared = 0
        took_part = [acts or agent in left_with for agent, acts in enumerate(acted)]
        return [shared if one < 0 and is_in else one for one, is_in in zip(own, took_part, strict=True)]

    def _step(self, lane: int, action: Array, rows: LaneRows, final_rows: LaneRows) -> TeamStep:
        """Step one copy under the step limit. At an episode's end, `alive` marks the agents that were truncated."""
        self._episode_steps[lane] += 1
        acted = self._alive[lane]
        choices = zip(self._decoders, self._choices(action), acted, strict=True)
        step = self._play(lane, [decode(index) if acts else None for decode, index, acts in choices])
        terminal = [over and acts for over, acts in zip(step.terminal, acted, strict=True)]
        for agent, own in enumerate(step.next.obs):
            if own is None and (step.next.alive[agent] or (acted[agent] and not terminal[agent])):
                raise ConventionError(
                    f"agent {self._members[agent].name}'s observation", "None", "one, unless it terminates"
                )
        at_limit = self._episode_steps[lane] == self.task.step_limit
        after = step.next
        if at_limit and self.task.config.limit_is_truncation and terminal == acted:
            terminal = [acts and own is None for acts, own in zip(acted, after.obs, strict=True)]
        if after.alive != acted and not step.ended:
            left = (agent for agent, acts in enumerate(acted) if acts and not after.alive[agent])
            self._left_with[lane] |= {agent: self._success(lane, step.success.own[agent]) for agent in left}
        if ended := step.ended or at_limit:
            truncated = [own is not None and not over for own, over in zip(after.obs, terminal, strict=True)]
            after = after._replace(alive=truncated)
        self._observe(lane, after, terminal, final_rows if ended else rows)
        return TeamStep(after, step.rewards, terminal, ended, step.success, step.infos)

    def _observe(self, lane: int, team: TeamObservation, terminal: list[bool], rows: LaneRows) -> None:
        obs, legal, alive, state = rows
        self._alive[lane] = team.alive
        legal[...] = self._own_actions
        for agent, (write, width) in enumerate(self._writers):
            if team.obs[agent] is None:
                obs[agent] = 0
                continue
            try:
                write(team.obs[agent], obs[agent, :width])
                if not terminal[agent]:
                    self._write_legal(agent, self._mask_of(lane, agent, team.masks[agent]), legal[agent])
                    if pickable := self._pickables[agent]:
                        legal[agent, : pickable.stop - pickable.start] &= obs[agent, pickable] != 0
            except (TypeError, ValueError) as error:
                raise ValueError(f"agent {self._members[agent].name}: {error}") from None
        if alive is not None:
            alive[...] = team.alive
        if state is not None:
            values = _flat(call_env(_STATE, self._copies[lane].env.state))
            if len(values) != state.size:
                raise ConventionError(_STATE, f"{len(values)} values", f"{state.size}, as after the first reset")
            state[...] = values

    def _write_legal(self, agent: int, mask: Any, row: Array) -> None:
        self._write_mask(agent, mask, row)
        if mask is not None:
            row &= self._own_actions[agent]
            if not row.any():
                raise ValueError("it has no legal action, and has not terminated; end it there or allow an action")


def _flat(state: Any) -> Array:
    parts = [state[key] for key in sorted(state, key=str)] if isinstance(state, Mapping) else [state]
    try:
        values = np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)
    except (TypeError, ValueError):
        raise ConventionError(_STATE, described(state), "an array of numbers, or a dict of them") from None
    if not np.isfinite(values).all():
        raise ConventionError(_STATE, str(values[~np.isfinite(values)][0]), "values that are finite in float32")
    return values
