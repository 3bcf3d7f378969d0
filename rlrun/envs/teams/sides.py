"""The vector environment for `env.sides`. It plays the fixed sides itself, and shows only the others' agents."""

from typing import Any

import numpy as np

from rlrun.envs.conventions import Successes
from rlrun.envs.task import Task
from rlrun.envs.teams.tally import reward_weights
from rlrun.envs.teams.team import TeamObservation, TeamStep
from rlrun.envs.teams.vector_env import TeamVectorEnv
from rlrun.envs.vector_env import VectorEnvSetup
from rlrun.records import Array
from rlrun.seeds import derive_key
from rlrun.spaces.task import Member


class SidesVectorEnv(TeamVectorEnv):
    """The rollout has the agents at the task's `places`. A side's player decides even where its agents are shown.

    The players' choices follow from the episode's seed and actions, so a resume rebuilds them with the episode.
    """

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        assert task.lineup
        self._lineup = lineup = task.lineup
        self._places = task.spec.places
        self._players = [{side: make() for side, make in lineup.players.items()} for _ in range(self.count)]
        self._played = [(side, place) for side in lineup.players for place in lineup.places[side]]
        self._seen: dict[int, TeamObservation] = {}  # by lane: what all agents saw last
        self._most_actions = max(member.action.count for member in lineup.members)
        self._sizes = [side.agents for side in task.spec.sides or [task.spec]]
        if task.spec.sides:
            self._entries = [task.spec.action.entries_of(member.action) for member in self._members]
            self._own_actions[:] = False
            for own, entries, branches in zip(self._own_actions, self._entries, self._branches, strict=True):
                own[entries] = True
                own[[branch.start for branch in task.spec.action.branches[branches:]]] = True
            self._writers = [(self._writer_for(member), member.observation.width) for member in self._members]

    def _begin(self, lane: int, seed: int) -> TeamObservation:
        self._seen[lane] = first = super()._begin(lane, seed)
        for side, player in self._players[lane].items():
            player.begin(derive_key(seed, f"side {side}"))
        return self._shown(first)

    def _play(self, lane: int, actions: list[Any]) -> TeamStep:
        seen = self._seen[lane]
        joint: list[Any] = [None] * len(seen.alive)
        for place, action in zip(self._places, actions, strict=True):
            joint[place] = action
        if self._played:
            masks = {
                place: self._mask_at(lane, place, seen.masks[place]) for _, place in self._played if seen.alive[place]
            }
            self._copies[lane].call(self._let_players_choose, lane, masks, joint)
        step: TeamStep = self._copies[lane].step(joint)
        self._tally.add(lane, seen.alive, step.rewards)
        self._seen[lane] = step.next
        rewards, terminal = self._own(step.rewards), self._own(step.terminal)
        return TeamStep(self._shown(step.next), rewards, terminal, step.ended, self._own_successes(step), step.infos)

    def _let_players_choose(self, lane: int, masks: dict[int, Any], joint: list[Any]) -> None:
        for side, place in self._played:
            player, member = self._players[lane][side], self._lineup.members[place]
            if place not in masks:
                player.forget(member)
                continue
            legal = np.ones(member.action.count, bool)
            if masks[place] is not None:
                member.action.write_mask(masks[place], legal)
                if not all(legal[branch].any() for branch in member.action.branches):
                    raise ValueError(f"agent {member.name} has no legal action, and has not terminated")
            joint[place] = player.choose(member, self._seen[lane].obs[place], masks[place], legal)

    def _own(self, of_everyone: list[Any]) -> list[Any]:
        return [of_everyone[place] for place in self._places]

    def _shown(self, seen: TeamObservation) -> TeamObservation:
        return TeamObservation._make(map(self._own, seen))

    def _own_successes(self, step: TeamStep) -> Successes:
        """Where agents report for themselves, one without a report takes that of its own side, or else has failed."""
        own, shared = step.success
        if all(report is None for report in own):
            return Successes(self._own(own), shared)
        own = list(own)
        for places in self._lineup.places.values() if step.ended else ():
            of_side = next((own[place] for place in places if own[place] is not None), False)
            for place in places:
                if own[place] is None and step.next.obs[place] is not None:
                    own[place] = of_side
        return Successes(self._own(own), None)

    def _mask_of(self, lane: int, agent: int, usual: Any) -> Any:
        return self._mask_at(lane, self._places[agent], usual)

    def _mask_at(self, lane: int, place: int, usual: Any) -> Any:
        """Cuts off the padding of a mask that is as wide as the widest agent's, who may be on another side."""
        mask, space = super()._mask_of(lane, place, usual), self._lineup.members[place].action
        is_padded = mask is not None and not space.shape and space.count < np.size(mask) == self._most_actions
        return np.ravel(mask)[: space.count] if is_padded else mask

    def _write_mask(self, agent: int, mask: Any, row: Array) -> None:
        if not self.task.spec.sides:
            super()._write_mask(agent, mask, row)
            return
        own = row[self._entries[agent]]
        super()._write_mask(agent, mask, own)
        row[self._entries[agent]] = own

    def _choices(self, action: Array) -> list[Any]:
        """A side whose actions do not branch has only the first branch of those that do."""
        chosen = super()._choices(action)
        if not (self.task.spec.sides and self.task.spec.action.branched):
            return chosen
        each = zip(chosen, self._members, self._branches, strict=True)
        return [own[:branches] if member.action.branched else own[0] for own, member, branches in each]

    def _mean_weights(self, acted: list[bool]) -> Array:
        ends = np.cumsum(self._sizes).tolist()
        each = (acted[end - size : end] for end, size in zip(ends, self._sizes, strict=True))
        return np.concatenate([reward_weights(own, "mean") for own in each])

    def _writer_for(self, member: Member) -> Any:
        """Beside a side that sees other things, the rows are floats, and each byte of an image takes one."""
        write, dtype = member.observation.writer(), member.observation.dtype
        if dtype == self.rollout.obs.dtype:
            return write
        stored = np.zeros(member.observation.width, dtype)

        def write_as_floats(obs: Any, row: Array) -> None:
            write(obs, stored)
            row[:] = stored

        return write_as_floats
