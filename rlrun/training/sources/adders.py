"""Adders turn the actor's rollouts into shaped transitions, and add those to a replay of their own."""

from typing import Any

import numpy as np

from rlrun.actions.indices import ListedIndices, ids_for_indices
from rlrun.config.schema import Config
from rlrun.envs.vector_env import VectorEnv
from rlrun.errors import RunError
from rlrun.networks.torso import input_layout
from rlrun.records import NOBODY, Array, Rollout, StateDict
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.dataset import DatasetReplay
from rlrun.replay.hindsight import HindsightReplay
from rlrun.replay.mixed import MixedReplay
from rlrun.replay.rollouts import RolloutSequences, RolloutTransitions
from rlrun.replay.turns import OwnTurns
from rlrun.shaping import Shaping
from rlrun.spaces.goals import Goals
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.task import TaskSpec


class Adder:
    """The plain adder: each step of a lane is a transition.

    `example` is shaped like what the replay stores, and its row 0 holds the observations that the lanes begin from.
    `spec` and `lists` describe those rollouts, where they differ from the environment's.
    """

    def __init__(
        self,
        config: Config,
        envs: VectorEnv,
        example: Rollout,
        logs: DatasetReplay | None = None,
        spec: TaskSpec | None = None,
        lists: IdLists | None = None,
        goals: Goals | None = None,
    ) -> None:
        task = envs.task
        self.spec = spec or task.spec
        self._example = example
        layout = input_layout(config.network, self.spec)
        lists = lists or task.id_lists
        if logs and lists:
            self.replay: LiveReplay = MixedReplay(config, example, layout, lists, logs)
        elif goals:
            self.replay = HindsightReplay(config, example, layout, goals)
        elif config.replay.rollout_steps:
            self.replay = (RolloutSequences if config.network.carry_width else RolloutTransitions)(
                config, example, layout
            )
        else:
            self.replay = LiveReplay(config, example, layout, lists)
        if not (self.spec.action.branched or lists or goals):
            self.replay.plain_actions = self.spec.action.count
        cells = task.grid.cells if task.grid else None
        knows_final_obs = not (task.id_lists or task.spec.takes_turns)
        self.shaping = Shaping(config.shaping, task.spec, config.algorithm.gamma, cells, knows_final_obs, task.id_lists)

    @property
    def shaping_has_drawn(self) -> bool:
        return self.shaping.has_drawn

    def prepare(self, rollout: Rollout, carries: Array | None) -> tuple[Rollout, Rollout, Array]:
        """Gives the transitions for `add`, the rollout whose rewards the logs sum, and those rewards once shaped.

        It changes no state, so a rollout can still be refused.
        """
        transitions = self.shaping.apply(rollout)
        return transitions, rollout, transitions.reward

    def add(self, transitions: Rollout, carries: Array | None) -> None:
        """`carries` are the actor's, for a network with memory."""
        if carries is None:
            self.replay.add(transitions)
        else:
            self.replay.add(transitions, carries)

    def as_reported(self, rollout: Rollout) -> Rollout:
        """Gives the rollout whose rewards the logs sum."""
        return rollout

    def begin_episodes(self, restarted: list[int], lanes: list[int]) -> None:
        """Starts new episodes in these `lanes` of the replay. The environment has reset only those in `restarted`."""
        self.replay.begin_episodes(self._example, lanes)

    def state_dict(self) -> StateDict:
        """Gives the turns that are not in the replay yet."""
        return {}

    def load_state_dict(self, state: StateDict) -> None:
        """Is called after the replay has been loaded."""


class IndexAdder(Adder):
    """Stores the steps of a Discrete environment as states and lists of ids."""

    def __init__(self, config: Config, envs: VectorEnv, widths_of: TaskSpec | None, logs: DatasetReplay | None) -> None:
        spec = ids_for_indices(envs.task.spec, widths_of)
        lists = IdLists()
        self.listed = ListedIndices(envs.task.spec, spec, lists)
        self._played = envs.rollout
        super().__init__(config, envs, self.listed.like(envs.rollout), logs, spec, lists)

    def add(self, transitions: Rollout, carries: Array | None) -> None:
        super().add(self.listed.convert(transitions, self._example), carries)

    def begin_episodes(self, restarted: list[int], lanes: list[int]) -> None:
        self.listed.convert_first(self._played, self._example)
        super().begin_episodes(restarted, lanes)


class _GameAdder(Adder):
    """A game's return in the logs is that of the first seat. The replay may stay empty for some moves."""

    def __init__(self, config: Config, envs: VectorEnv, example: Rollout, logs: DatasetReplay | None) -> None:
        super().__init__(config, envs, example, logs)
        self.replay.is_empty = True
        self._first_seat = np.zeros_like(envs.rollout.player_reward)
        self._first_seat[..., 0] = 1

    def add(self, transitions: Rollout, carries: Array | None) -> None:
        super().add(transitions, carries)
        self.replay.is_empty = self.replay.is_empty and not transitions.episode_step.any()

    def as_reported(self, rollout: Rollout) -> Rollout:
        """Puts the players in the place of the agents."""
        rewards, terminal = np.asarray(rollout.player_reward), np.asarray(rollout.player_terminal)
        return rollout._replace(reward=rewards, terminal=terminal, reward_weight=self._first_seat)

    def load_state_dict(self, state: StateDict) -> None:
        self.replay.is_empty = not self.replay.ring.starts.any()


class NegamaxAdder(_GameAdder):
    """Each move is a transition. The replay negates the discount wherever the turn passes to the other player."""

    def prepare(self, rollout: Rollout, carries: Array | None) -> tuple[Rollout, Rollout, Array]:
        """A move that was truncated with nobody to move next has no target, so it makes no transition."""
        rewards: Any = rollout.player_reward
        if rewards.sum(axis=2).any() and len(uneven := rewards[~np.isclose(rewards[..., 0], -rewards[..., 1], atol=0)]):
            paid = uneven[0].tolist()
            raise RunError(f"self_play.target: negamax needs a zero-sum game, and a move paid {paid}; use own_turns")
        has_no_target = rollout.episode_end & (~rollout.terminal & (rollout.final_player == NOBODY))[..., 0]
        transitions = rollout._replace(episode_step=rollout.episode_step * ~has_no_target)
        return transitions, self.as_reported(rollout), rewards


class OwnTurnsAdder(_GameAdder):
    """A transition leads from a player's move to its next turn. Shaping applies to those transitions."""

    def __init__(self, config: Config, envs: VectorEnv, logs: DatasetReplay | None) -> None:
        self._turns = OwnTurns(envs.rollout, config.network.carry_width, envs.task.id_lists)
        super().__init__(config, envs, self._turns.rollout, logs)

    def prepare(self, rollout: Rollout, carries: Array | None) -> tuple[Rollout, Rollout, Array]:
        linked = self._turns.link(rollout, carries)
        transitions = self.shaping.apply(linked)
        reported = self.as_reported(rollout)
        shaped = reported.reward if transitions is linked else transitions.reward.reshape(reported.reward.shape)
        return transitions, reported, shaped

    def add(self, transitions: Rollout, carries: Array | None) -> None:
        super().add(transitions, self._turns.carries)
        self._turns.advance(len(transitions.action))

    def begin_episodes(self, restarted: list[int], lanes: list[int]) -> None:
        self._turns.begin_episodes(restarted)
        seats = self._turns.seats
        super().begin_episodes(restarted, [lane * seats + seat for lane in lanes for seat in range(seats)])

    def state_dict(self) -> StateDict:
        return self._turns.state_dict()

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self._turns.load_state_dict(state)


def make_adder(
    config: Config, envs: VectorEnv, widths_of: TaskSpec | None, logs: DatasetReplay | None, goals: Goals | None
) -> Adder:
    """With `logs`, the adder's replay draws from those episodes too."""
    if config.network.action_ids and not envs.task.id_lists:
        return IndexAdder(config, envs, widths_of, logs)
    if not envs.task.spec.takes_turns:
        return Adder(config, envs, envs.rollout, logs, goals=goals)
    if config.self_play.target == "negamax":
        return NegamaxAdder(config, envs, envs.rollout, logs)
    return OwnTurnsAdder(config, envs, logs)
