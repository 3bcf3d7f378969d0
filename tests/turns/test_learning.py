import re
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pyspiel
import pytest

import rlrun
from tests.support import ROOT
from tests.turns.games import aec, spiel

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
QUICK = {"device": "cpu", "network.hidden": [32], "eval.episodes": 20, "eval.every": 0}


@pytest.mark.parametrize("target", ["negamax", pytest.param("own_turns", marks=pytest.mark.slow)])
def test_the_game_in_the_docs_is_learned_perfectly(target):
    page = (ROOT / "docs" / "games.md").read_text()
    Path("sticks.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    Path("sticks.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    result = rlrun.train(
        "sticks.yaml",
        {"device": "cpu", "self_play": {"target": target, "mixed": False}, "eval.every": 0, "network.hidden": [64, 64]},
    )
    policy = rlrun.load(result.run)
    for seat, left in product((0, 1), (1, 2, 3, 5, 6, 7, 9, 10, 11)):  # The winning move leaves a multiple of 4.
        assert policy.act(np.arange(13) < left, mask=np.arange(1, 4) <= left, agent=seat) == left % 4
    assert not result.diagnosis
    assert (
        "Sticks.Choose(float[] observation, int agent, bool[] mask)"
        in rlrun.export(result.run, out="Sticks.cs").signature
    )


@pytest.mark.slow
def test_each_seat_remembers_its_own_secret():
    run = rlrun.train({"env": aec("Echo"), "network": {"memory": "gru"}}, QUICK | {"train.steps": 15_000}).run
    assert rlrun.evaluate(run, episodes=40).mean_return == 1


@pytest.mark.slow
def test_players_with_different_spaces():
    policy = rlrun.load(
        rlrun.train({"env": aec("Uneven")}, QUICK | {"train.steps": 4000, "self_play.mixed": False}).run
    )
    assert policy.q_values(np.full(3, 2), agent="p1") == pytest.approx([-1, 1], abs=0.1)
    assert policy.act(np.ones(1), agent=0) in (1, 2, 3, 4)


@pytest.mark.slow
@pytest.mark.parametrize("players", [2, 3])
def test_a_dice_game_in_which_a_player_moves_again(players):
    run = rlrun.train({"env": spiel("pig", winscore=10, players=players)}, QUICK | {"train.steps": 15_000}).run
    assert rlrun.match(run, "random", games=300).ci[0] > 1 / players + 0.05
    state = pyspiel.load_game("pig", {"winscore": 10, "players": players}).new_initial_state()
    assert rlrun.load(run).act(state.observation_tensor(), mask=state.legal_actions_mask(), agent=0) == 0  # roll


@pytest.mark.slow
def test_a_sweep_ranks_games_against_an_earlier_run():
    config = {"env": spiel("tic_tac_toe")}
    rlrun.train(config, QUICK | {"train.steps": 10}, "first")
    result = rlrun.sweep(config, QUICK | {"train.steps": 8000, "eval.opponent": "first"}, seeds=1, episodes=100)
    assert result.groups[0].iqm > 0
    shutil.rmtree("first")
    assert rlrun.match(result.groups[0].runs[0], "random", games=2).games == 2
