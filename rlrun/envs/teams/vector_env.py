"""A copy of a team's environment for each lane, whatever its convention."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from rlrun.config.schema import EnvConfig
from rlrun.envs.make import needs_limit
from rlrun.envs.task import Task
from rlrun.envs.teams.team import ConventionError, Outcome, Team, TeamObservation, call_user_code, described
from rlrun.envs.vector_env import CopyPerLaneEnv, VectorEnvSetup
from rlrun.errors import ConfigError, RunError, UserCodeError, blaming
from rlrun.records import Array
from rlrun.spaces.task import TaskSpec

Rows = tuple[Any, Any, Any, Any]  # where one lane's observations, masks, who is alive and state go


def inspect_team(kind: type[Team], config: EnvConfig, with_state: bool) -> Task:
    with closing(kind(config)) as team:
        if config.limit_is_truncation and team.step_limit is None:
            raise needs_limit()
        try:
            team.reset(0, 0)
            state = call_user_code("the global state", team.state) if with_state else None
            spec = TaskSpec.of_team(team.members(), 0 if state is None else len(_flat(state)))
        except ConventionError as error:
            raise ConfigError(config.name_key, f"{config.name} is no {config.api} environment: {error}") from None
        return Task(config, spec, team.step_limit, False, team.render_modes(), team.metadata().get("render_fps"))


class TeamVectorEnv(CopyPerLaneEnv):
    def __init__(self, task: Task, setup: VectorEnvSetup, kind: type[Team]) -> None:
        super().__init__(task, setup)
        self._teams = [kind(task.config, setup.render_mode) for _ in range(self.count)]
        self._members = task.spec.members
        self._writers = [(member.observation.writer(), member.observation.width) for member in self._members]
        self._own_actions = np.arange(task.spec.action.count) < [[member.action.count] for member in self._members]
        self._alive: list[list[bool]] = [[] for _ in range(self.count)]
        self._gave_a_mask: set[int] = set()
        rollout = self.rollout
        self._rows = self._views(rollout.obs, rollout.legal, rollout.alive, rollout.global_state)
        self._final_rows = self._views(
            rollout.final_obs, rollout.final_legal, rollout.final_alive, rollout.final_global_state
        )

    def restart(self, episodes: dict[int, int]) -> None:
        for lane, episode in episodes.items():
            try:
                self._reset(lane, episode, self._rows[0][lane])
            except (ValueError, UserCodeError) as error:
                raise self._located(lane, error) from error.__cause__

    def step(self, t: int) -> None:
        for lane in range(self.count):
            try:
                self._step_and_record(t, lane)
            except (ValueError, UserCodeError) as error:
                raise self._located(lane, error) from error.__cause__

    def replay_action(self, lane: int, action: Array) -> bool:
        try:
            outcome = self._step(lane, action)
            if not outcome.ended:
                self._observe(lane, outcome.seen, outcome.terminal, self._rows[0][lane])
        except (ValueError, UserCodeError) as error:
            raise self._located(lane, error) from error.__cause__
        return not outcome.ended

    def render(self) -> Any:
        with blaming(f"{self.task.config.name}'s render"):
            return self._teams[0].render()

    def close(self) -> None:
        for team in self._teams:
            team.close()

    def _step_and_record(self, t: int, lane: int) -> None:
        rollout, acted = self.rollout, self._alive[lane]
        outcome = self._step(lane, rollout.action[t, lane])
        rollout.episode_step[t, lane], rollout.episode_end[t, lane] = self._episode_steps[lane], outcome.ended
        rollout.reward[t, lane], rollout.terminal[t, lane] = outcome.rewards, outcome.terminal
        if rollout.reward_weight is not None and self.task.config.team_reward == "mean":
            rollout.reward_weight[t, lane] = np.divide(acted, sum(acted)) if any(acted) else 1 / len(acted)
        if not outcome.ended:
            self._observe(lane, outcome.seen, outcome.terminal, self._rows[t + 1][lane])
            return
        rollout.success[t, lane] = -1 if outcome.success is None else bool(outcome.success)
        self._observe(lane, outcome.seen, outcome.terminal, self._final_rows[t][lane])
        if self.before_reset:
            self.before_reset()
        self._reset(lane, self._episodes[lane] + 1, self._rows[t + 1][lane])

    def _reset(self, lane: int, episode: int, rows: Rows) -> None:
        self._episodes[lane], self._episode_steps[lane] = episode, 0
        seen = self._teams[lane].reset(self._seed_for(lane, episode), episode if self.stage is None else self.stage)
        if len(seen.alive) != len(self._members):
            raise ConventionError(
                "reset()", f"{len(seen.alive)} agents", f"{len(self._members)}, as in the first episode"
            )
        self._observe(lane, seen, [False] * len(seen.alive), rows)

    def _step(self, lane: int, action: Array) -> Outcome:
        """Adds the step limit. At an episode's end, `alive` becomes those who would have gone on."""
        self._episode_steps[lane] += 1
        acted = self._alive[lane]
        choices = zip(self._members, action.tolist(), acted, strict=True)
        outcome = self._teams[lane].step(
            [member.action.decode(index) if acts else None for member, index, acts in choices]
        )
        terminal = [over and acts for over, acts in zip(outcome.terminal, acted, strict=True)]
        at_limit, seen = self._episode_steps[lane] == self.task.step_limit, outcome.seen
        if at_limit and self.task.config.limit_is_truncation and terminal == acted:
            terminal = [acts and own is None for acts, own in zip(acted, seen.obs, strict=True)]
        if outcome.ended or at_limit:
            seen = seen._replace(
                alive=[own is not None and not over for own, over in zip(seen.obs, terminal, strict=True)]
            )
        return Outcome(seen, outcome.rewards, terminal, outcome.ended or at_limit, outcome.success)

    def _observe(self, lane: int, seen: TeamObservation, terminal: list[bool], rows: Rows) -> None:
        obs, legal, alive, state = rows
        self._alive[lane], legal[...] = seen.alive, self._own_actions
        for agent, (write, width) in enumerate(self._writers):
            if seen.obs[agent] is None:
                obs[agent] = 0
                continue
            try:
                write(seen.obs[agent], obs[agent, :width])
                if not terminal[agent]:
                    self._write_mask(agent, seen.masks[agent], legal[agent])
            except (TypeError, ValueError) as error:
                raise ValueError(f"agent {self._members[agent].name}: {error}") from None
        if alive is not None:
            alive[...] = seen.alive
        if state is not None:
            values = _flat(call_user_code("the global state", self._teams[lane].state))
            if len(values) != state.size:
                raise ConventionError(
                    "the global state", f"{len(values)} values", f"{state.size}, as after the first reset"
                )
            state[...] = values

    def _write_mask(self, agent: int, mask: Any, row: Array) -> None:
        if mask is None:
            if agent in self._gave_a_mask:
                raise ValueError("there is no action mask, and an earlier step gave one")
            return
        self._gave_a_mask.add(agent)
        self._members[agent].action.write_mask(mask, row)
        row &= self._own_actions[agent]
        if not row.any():
            raise ValueError("it has no legal action, and has not terminated; end it there or allow an action")

    def _views(self, *arrays: Array | None) -> list[list[Any]]:
        return [
            [tuple(None if array is None else array[row, lane] for array in arrays) for lane in range(self.count)]
            for row in range(len(np.asarray(arrays[0])))
        ]

    def _located(self, lane: int, error: Exception) -> RunError:
        return (UserCodeError if isinstance(error, UserCodeError) else RunError)(f"{self._where(lane)}: {error}")


def _flat(state: Any) -> Array:
    parts = [state[key] for key in sorted(state, key=str)] if isinstance(state, Mapping) else [state]
    try:
        values = np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)
    except (TypeError, ValueError):
        raise ConventionError("the global state", described(state), "an array of numbers, or a dict of them") from None
    if not np.isfinite(values).all():
        raise ConventionError(
            "the global state", str(values[~np.isfinite(values)][0]), "values that are finite in float32"
        )
    return values
