"""Experience from self-play: the actor's moves, linked into transitions and added to the replay."""

from functools import partial

import numpy as np

from rlrun.acting.actor import Actor
from rlrun.acting.checks import first_fault
from rlrun.config.schema import Config
from rlrun.errors import RunError
from rlrun.networks.network import Network
from rlrun.records import Listener, Rollout, StateDict
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.turns import Transitions
from rlrun.shaping import Shaping
from rlrun.training.env_source import EnvSource


class GameSource(EnvSource):
    """`past_network` is the one that the actor plays its games against earlier weights with.

    A game's return in the logs is that of the first seat. Shaping applies to each player's own transitions.
    """

    def __init__(
        self, config: Config, actor: Actor, replay: LiveReplay, turns: Transitions, past_network: Network
    ) -> None:
        self._turns, self.past_network = turns, past_network
        self._first_seat = np.zeros_like(actor.envs.rollout.player_reward)
        self._first_seat[..., 0] = 1
        super().__init__(config, actor, replay)
        self.shaping = Shaping(config.shaping, self.task.spec, config.algorithm.gamma, None, False, self.task.id_lists)
        self._store = replay.add if turns.carries is None else partial(replay.add, carries=turns.carries)
        replay.is_empty = True

    def add(self, rollout: Rollout) -> None:
        name, reported = self.task.config.name, self._as_reported(rollout)
        if not self._is_sound(rollout, rollout.reward):
            raise RunError(f"{name}, {first_fault(rollout, rollout.reward, self.actor.counters.steps)}")
        shaped = self.shaping.apply(transitions := self._turns.of(rollout, self.actor.carries))
        if shaped is not transitions and not np.isfinite(shaped.reward.astype(np.float32)).all():
            raise RunError(f"{name}, after step {self.actor.counters.steps}: a shaped reward is not finite in float32")
        self.is_adding = True
        learned = reported.reward if shaped is transitions else shaped.reward.reshape(reported.reward.shape)
        self.returns.record(reported, learned)
        self.open_episodes.record(rollout)
        self._store(shaped)
        self.replay.is_empty = self.replay.is_empty and not shaped.episode_step.any()
        self._turns.advance(len(rollout.action))
        self.actor.advance(rollout)
        self.is_adding = False

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"turns": self._turns.state_dict()}

    def load_state_dict(self, state: StateDict, listener: Listener) -> None:
        self._turns.load_state_dict(state.get("turns", {}))
        super().load_state_dict(state, listener)
        self.replay.is_empty = not self.replay.ring.starts.any()

    def _as_reported(self, rollout: Rollout) -> Rollout:
        """Puts the players in the place of the agents."""
        rewards, terminal = np.asarray(rollout.player_reward), np.asarray(rollout.player_terminal)
        return rollout._replace(reward=rewards, terminal=terminal, reward_weight=self._first_seat)

    def _begin_in_replay(self, restarted: list[int], lanes: list[int]) -> None:
        self._turns.begin_episodes(restarted)
        seats = self._turns.seats
        self.replay.begin_episodes(
            self._turns.rollout, [lane * seats + seat for lane in lanes for seat in range(seats)]
        )
