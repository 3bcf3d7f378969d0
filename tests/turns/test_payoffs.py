"""Games of points are judged by their returns, and cooperative games with the policy in every seat."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv

import rlrun
from rlrun.evaluation.games.match import interval_by_deals
from rlrun.evaluation.games.scores import is_for_points, scores_of
from rlrun.evaluation.games.table import Played
from tests.support import run_cli
from tests.training.judged_tasks import config_of
from tests.turns.games import first_legal, last_legal, spiel


class OneMoveEach(AECEnv):
    """Each seat moves once, and then `pay` gives the rewards."""

    moves = 4

    def __init__(self, seats=2):
        self.possible_agents, self.metadata = [f"seat_{seat}" for seat in range(seats)], {}

    def observation_space(self, agent):
        return spaces.Discrete(8)

    def action_space(self, agent):
        return spaces.Discrete(self.moves)

    def observe(self, agent):
        return np.int64(0)

    def reset(self, seed=None, options=None):
        self.card, self.made = int(np.random.default_rng(seed).integers(4)), []
        self.agents, self.agent_selection = list(self.possible_agents), "seat_0"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.made.append(int(action))
        self.agent_selection = self.agents[len(self.made) % len(self.agents)]
        if len(self.made) == len(self.agents):
            self.rewards = dict(zip(self.agents, self.pay(), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


class Signals(OneMoveEach):
    """Seat 0 sees a card and says one of four words, and seat 1 names the card. Both get 1 if it is right."""

    def observe(self, agent):
        return np.int64(4 + self.made[0] if agent == "seat_1" and self.made else self.card)

    def pay(self):
        return [float(self.made[1] == self.card)] * 2


class Gamble(OneMoveEach):
    """Move 1 wins a chip from each seat that made move 0, and once in four times loses ten."""

    moves = 2

    def pay(self):
        stake = 1 if self.card else -10
        return [stake * (len(self.made) * move - sum(self.made)) for move in self.made]


def own(name, **kwargs):
    return {"factory": f"{__name__}:{name}", "api": "turn-based", "kwargs": kwargs}


def trained(env, steps, **overrides):
    return rlrun.train(config_of(env, steps, algorithm__batch_size=64, algorithm__train_freq=4, **overrides))


def games(*returns):
    return [(0, Played(np.array(one, float))) for one in returns]


def test_scores_by_hand():
    # The leads are 2, 2, 0 and -8, and a decided game's is 4 on average.
    chips = games((1, -1), (1, -1), (0, 0), (-4, 4))
    assert is_for_points(chips) and scores_of(chips, True).tolist() == [0.75, 0.75, 0.5, -0.5]
    wins = games((1, -1), (0, 0), (-1, 1))
    assert scores_of(wins, True).tolist() == scores_of(wins, False).tolist() == [1, 0.5, 0]
    assert not is_for_points(wins) and not is_for_points(games((1, 0), (0.5, 0.5), (0, 1)))
    assert not is_for_points(games((2, -1, -1), (-1, 2, -1))) and is_for_points(games((1, 0), (0, 10)))
    # The deals' means are 1, 2 and 3, and Student's quantile for two degrees of freedom is 4.303.
    half_width = 4.3027 / 3**0.5
    expected = pytest.approx([2 - half_width, 2 + half_width], abs=1e-3)
    assert interval_by_deals(np.array([0, 2, 2, 2, 9, -3]), 2) == expected


@pytest.mark.parametrize("seats", [2, 3])
def test_who_wins_most_games_and_loses_chips_loses_the_match(seats):
    run = trained(own("Gamble", seats=seats), 10).run
    result = rlrun.match(last_legal, first_legal, games=600, run=run)
    assert result.wins > 2 * result.losses and result.scored_by == "return"
    assert result.ci[0] < result.score < result.ci[1] < 0.5
    assert result.return_ci[0] < -1.75 * (seats - 1) < result.return_ci[1] < 0
    assert rlrun.match(first_legal, last_legal, games=600, run=run).ci[0] > 0.5
    assert rlrun.match(first_legal, last_legal, games=1, run=run).return_ci is None


def test_the_ratings_and_the_best_weights_go_by_chips():
    result = trained(own("Gamble"), 8000)
    assert rlrun.load(result.run).act(0, agent=0) == 0 and result.best_return > 0
    assert json.loads(Path(result.run, "ratings.json").read_text())[-1]["rating"] > 0
    assert "a game (95%: " in run_cli("match", result.run, "random").stdout


def test_a_cooperative_game_is_judged_with_itself():
    result = trained(own("Signals"), 6000)
    policy, found = rlrun.load(result.run), rlrun.evaluate(result.run, episodes=400)
    earned = np.mean([policy.act(4 + policy.act(card, agent=0), agent=1) == card for card in range(4)])
    assert earned >= 0.75 and result.best_return == pytest.approx(earned, abs=0.15)
    assert found.mean_return == pytest.approx(earned, abs=0.07) and found.success_rate is None
    assert rlrun.evaluate(result.run, {"eval.opponent": "self"}, episodes=400) == found
    assert rlrun.evaluate(result.run, {"eval.opponent": "random"}, episodes=400).mean_return < 0.35
    assert not result.diagnosis and not Path(result.run, "ratings.json").exists()


@pytest.mark.slow
def test_a_match_of_partners_has_no_opening_and_says_what_each_earns_alone():
    run = trained(spiel("tiny_hanabi"), 4000).run
    alone, mixed = rlrun.match(run, run, games=400), rlrun.match(run, "random", games=400)
    assert (alone.opening, alone.score, alone.scored_by) == (0, 0.5, "own_returns")
    assert alone.mean_return == rlrun.match(run, "self", games=400).mean_return == mixed.own_returns[0] > 7
    assert mixed.own_returns[1] == pytest.approx(3.72, abs=0.7) and mixed.ci[0] > 0.5
    assert "all seats are paid alike" in run_cli("match", run, "random").stdout
