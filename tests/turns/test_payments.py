"""What a player of an AEC game is paid, and when."""

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseWrapper

import rlrun
from rlrun import RlrunError
from tests.agents import advance, agent_of, stored
from tests.turns.games import Base, game_config


class Table(Base):
    """Keeps PettingZoo's books. Two players have two moves each, and the move `moves % 2` pays 1."""

    def __init__(self, players=2):
        super().__init__(players)

    def observation_space(self, agent):
        return spaces.Discrete(12)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.moves

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.keep_books(mover, action)
        self.moves += 1
        self.agent_selection = self.agents[self.moves % len(self.agents)]
        if self.moves == {2: 4, 3: 3}[len(self.agents)]:
            self.terminations = dict.fromkeys(self.agents, True)
        return None

    def keep_books(self, mover, action):
        self._cumulative_rewards[mover] = 0
        self._clear_rewards()
        self.pay(mover, action)
        self._accumulate_rewards()

    def pay(self, mover, action):
        self.rewards[mover] = float(action == self.moves % 2)


class NeverCleared(Table):
    def keep_books(self, mover, action):
        self.rewards[mover] = self._cumulative_rewards[mover] = float(action == self.moves % 2)


class OnlyCumulative(Table):
    def pay(self, mover, action):
        self._cumulative_rewards[mover] += float(action == self.moves % 2)


class OnlyRewards(Table):
    def keep_books(self, mover, action):
        self._clear_rewards()
        self.pay(mover, action)


class SettledLater(Table):
    """Seat 0 leaves with 0.3 (move 0), or leaves a stake (move 1) that pays it 1 when the other two have moved."""

    def __init__(self):
        super().__init__(3)

    def pay(self, mover, action):
        if mover == "p0":
            self.stake, self.terminations[mover], self.rewards[mover] = action, True, 0.3 * (action == 0)
        if mover == "p2":
            self.rewards["p0"] = float(self.stake)


class DecidedByTheDeal(Table):
    def __init__(self, share):
        super().__init__()
        self.share = share

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.terminations = dict.fromkeys(self.agents, self.random.random() < self.share)


class Doubled(BaseWrapper):
    def last(self, observe=True):
        obs, reward, *rest = self.env.last(observe)
        return obs + 6, 2 * reward, *rest


def config_of(name, *wrappers, **kwargs):
    wrappers = [f"{__name__}:{wrapper}" for wrapper in wrappers]
    env = {"factory": f"{__name__}:{name}", "api": "turn-based", "kwargs": kwargs, "wrappers": wrappers}
    return game_config(env, self_play={"target": "own_turns", "past_opponents": 0}, algorithm__epsilon=1)


def learned(config):
    """Gives each stored (observation, action, reward), and the first seat's returns."""
    agent = advance(agent_of(config), 200)
    ring, (slots, _) = agent.source.replay.ring, stored(agent)
    columns = ring.obs[slots, 0].argmax(axis=1), ring.action[slots, 0], ring.reward[slots, 0].astype(float).round(4)
    return set(zip(*columns, strict=True)), set(agent.source.returns.take_finished()[0][:, 3])


@pytest.mark.parametrize("name", ["Table", "NeverCleared", "OnlyCumulative", "OnlyRewards"])
def test_each_move_gets_its_own_reward_however_the_books_are_kept(name):
    expected = {(move, action, action == move % 2) for move, action in np.ndindex(4, 2)}
    assert learned(config_of(name)) == (expected, {0, 1, 2})


def test_a_wrapper_that_changes_last_is_followed():
    expected = {(move + 6, action, 2 * (action == move % 2)) for move, action in np.ndindex(4, 2)}
    assert learned(config_of("Table", "Doubled")) == (expected, {0, 2, 4})


def test_a_reward_after_a_player_has_terminated_is_learned():
    steps, returns = learned(config_of("SettledLater"))
    assert ({step for step in steps if not step[0]}, returns) == ({(0, 0, 0.3), (0, 1, 1)}, {0.3, 1})


def test_a_game_that_the_deal_decides_is_dealt_again():
    result = rlrun.train(config_of("DecidedByTheDeal", share=0.5), {"train.steps": 200})
    assert (result.episodes, result.exact_resume) == (50, True)
    with pytest.raises(RlrunError, match=r"reset\(\): got every player terminated"):
        agent_of(config_of("DecidedByTheDeal", share=1))
