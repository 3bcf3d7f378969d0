"""Matches, ratings, the choice of the best weights, and a person's game."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import rlrun
from benchmarks.games import lines_lost
from rlrun import RunError, UserError
from rlrun.evaluation.games.match import wilson_interval
from rlrun.evaluation.games.ratings import elo_ratings
from rlrun.evaluation.selection.best import Endings, ScoredWeights
from rlrun.evaluation.selection.choice import choose_strongest, tied
from rlrun.policy.weights import load_weights
from rlrun.training.trainer import Trainer
from tests.agents import agent_of
from tests.support import CARTPOLE, ROOT, run_cli
from tests.turns.games import TICTACTOE, aec, first_legal, game_config, last_legal, spiel

FIRST = "tests.turns.games:first_legal"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("games")
    learning = {"network.hidden": [64, 64], "algorithm.batch_size": 64, "eval.episodes": 20, "eval.every": 10_000}
    rlrun.train({"device": "cpu", "env": spiel("tic_tac_toe")}, learning | {"train.steps": 40_000}, folder / "good")
    for name, env in {"new": spiel("tic_tac_toe"), "zoo": TICTACTOE, "poker": spiel("kuhn_poker", players=3)}.items():
        rlrun.train(game_config(env, train__steps=10), out=folder / name)
    return folder


def test_a_finished_run_invites_a_game(runs):
    assert f"rlrun play {runs / 'new'}" in run_cli("resume", runs / "new").stdout


def test_wilsons_interval():
    assert wilson_interval(0.5, 100) == pytest.approx([0.4038, 0.5962], abs=1e-4)
    assert wilson_interval(1, 10) == pytest.approx([10 / (10 + 1.96**2), 1], abs=1e-4)


def test_odds_of_ten_to_one_are_400_points():
    # With the added draw, each beats the one before by 10 to 1.
    assert elo_ratings(np.array([[0, 0.5, 0], [9.5, 0, 0.5], [0, 9.5, 0]])) == [0, 400, 800]


def test_a_match_alternates_seats_and_counts_for_a(runs):
    # Both take the first free square, so the first player completes the diagonal 2, 4, 6.
    process = run_cli("match", FIRST, FIRST, "--games", 11, "--run", runs / "zoo", "--json")
    result = json.loads(process.stdout)
    assert [result[key] for key in ("games", "wins", "draws", "losses")] == [11, 6, 0, 5]
    assert result["ci"][0] < result["score"] == pytest.approx(6 / 11)
    assert [(seat["seat"], seat["wins"], seat["losses"]) for seat in result["by_seat"]] == [(0, 6, 0), (1, 0, 5)]
    assert "repeat one game" in process.stderr


def test_training_beats_random_play_and_the_sides_mirror_each_other(runs):
    ours, theirs = rlrun.match(runs / "good", "random"), rlrun.match("random", runs / "good" / "best.safetensors")
    assert ours.ci[0] > 0.7
    assert (ours.wins, ours.draws, ours.opening) == (theirs.losses, theirs.draws, 0)
    assert rlrun.match(runs / "good", "random", seed=1) != ours == rlrun.match(runs / "good", "random")


def test_two_policies_get_random_openings_unless_the_game_has_chance(runs):
    same = rlrun.match(runs / "good", runs / "good", games=40)
    assert (same.score, same.opening) == (0.5, 2)
    assert same.wins > 0
    poker = rlrun.match(runs / "poker", runs / "poker", games=30)
    assert (poker.opening, len(poker.by_seat), poker.wins) == (0, 3, 10)


@pytest.mark.parametrize("run", ["new", "zoo"])
def test_tree_search_beats_a_fixed_rule_from_both_seats(runs, run):
    result = rlrun.match("mcts:60", last_legal, games=4, run=runs / run)
    assert (result.losses, result.by_seat[0].wins) == (0, 2)


def test_faulty_matches_are_explained(runs):
    with pytest.raises(RunError, match=r"always_zero returned 0 at move \d, and the legal actions are \[1, "):
        rlrun.match(first_legal, "tests.turns.games:always_zero", run=runs / "zoo")
    with pytest.raises(UserError, match="B: the weights are for 3 players"):
        rlrun.match(runs / "good", runs / "poker")
    with pytest.raises(UserError, match="B: got 'randon'; expected random"):
        rlrun.match(runs / "good", "randon")
    with pytest.raises(UserError, match="match needs a run of a game"):
        rlrun.match(rlrun.train(game_config(CARTPOLE, train__steps=5)).run, "random")
    with pytest.raises(UserError, match="is turn-based"):
        rlrun.collect(runs / "good", out="Data")


def test_the_report_rates_the_checkpoints(runs):
    ratings = json.loads((runs / "good" / "ratings.json").read_text())
    assert (ratings[0]["step"], ratings[-1]["step"]) == (0, 40_000)
    assert ratings[-1]["rating"] > ratings[0]["rating"] + 100
    page = rlrun.report(runs / "good", "report.html").read_text()
    assert "Elo rating of the checkpoints" in page
    assert "against random" in page


def scored(step, values, lost, weights=None):
    return ScoredWeights(step, weights, np.mean(values), np.mean(values), values, 7, Endings(lost=lost))


def test_weights_that_never_lose_tie_with_the_leader():
    leader, close = scored(1, [1] * 99 + [-1], 0.01), scored(2, [-1, -1] + [1] * 98, 0.02)
    safe, weak = scored(3, [1, 0] * 50, 0), scored(4, [1, -1] * 50, 0.5)
    assert [one.step for one in tied([weak, safe, close, leader])] == [1, 2, 3]


@pytest.mark.parametrize(("earlier", "later", "chosen"), [("good", "new", 1), ("new", "good", 2), ("good", "good", 2)])
def test_tied_weights_play_each_other(runs, earlier, later, chosen):
    config = {"device": "cpu", "env": spiel("tic_tac_toe"), "network": {"hidden": [64, 64]}}
    agent = agent_of(config)
    weights = {
        "good": load_weights(runs / "good" / "last.safetensors"),
        "new": {"weights": agent.learner.network.arrays()},
    }
    level = [scored(step, [1, 1], 0, weights[name]) for step, name in enumerate((earlier, later), 1)]
    with ExitStack() as closers:
        judge = Trainer(agent, closers, print).evaluation.judge
        assert choose_strongest(level, judge, 4, 500).best.step == chosen


def test_a_run_is_judged_against_another_from_every_seat(runs):
    against_good = rlrun.evaluate(runs / "new", {"eval.opponent": runs / "good"}, episodes=40)
    assert against_good.mean_return < rlrun.evaluate(runs / "new", episodes=40).mean_return - 0.2


def test_the_full_search_finds_a_weak_policys_losses(runs):
    assert lines_lost(rlrun.load(runs / "zoo"), seat=1) > 10


@pytest.mark.slow
def test_a_person_sees_the_board_the_moves_and_the_values(runs):
    keys = "v\nx\n\n4\n4\n" + "".join(f"{square}\n" for square in range(9))
    command = [sys.executable, "-m", "rlrun", "play", runs / "zoo", "--json"]
    process = subprocess.run(
        command, input=keys, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    result, shown = json.loads(process.stdout), process.stderr
    assert (result["moves"][0], result["outcome"]) == (4, {1: "win", 0: "draw", -1: "loss"}[result["returns"][0]])
    assert "0 1 2\n3 4 5\n6 7 8\nYou are X.\nLegal moves: 0, 1, 2, 3, 4, 5, 6, 7, 8" in shown
    assert "'x' is not a legal move here. Type one of 0, 1," in shown
    assert "'4' is not a legal move here" in shown
    assert f"{rlrun.load(runs / 'zoo').q_values(np.zeros((3, 3, 2)), agent=0).max():+8.3g}" in shown
    assert shown.rpartition("Your move")[2].count("X") - 1 == (len(result["moves"]) + 1) // 2, "the last board is shown"


def test_a_person_sees_only_their_own_cards_and_may_leave(runs):
    shown, answers = [], iter(["bet"])

    def ask(prompt):
        for answer in answers:
            return answer
        raise EOFError

    assert rlrun.play(runs / "poker", seat=2, seed=0, ask=ask, show=shown.append).outcome in ("win", "loss")
    assert shown[0].startswith("The bot in seat 0 plays")
    assert sum(letter.isdigit() for letter in shown[2].partition("Legal")[0]) == 1
    assert rlrun.play(runs / "good", ask=ask, show=shown.append).outcome == "quit"
    with pytest.raises(UserError, match="--seat must be from 0 to 1"):
        rlrun.play(runs / "good", seat=2)


def test_check_and_watching(runs):
    found = rlrun.check(game_config(aec("Uneven")))
    assert (found.problems, found.follows_seed, found.spaces["players"]) == ([], True, "p0, p1")
    assert (found.reward_range, found.spaces["self-play target"]) == ([-1, 1], "own_turns")
    frames = []
    length = rlrun.evaluate(runs / "good", render=True, listener=frames.append).mean_length
    assert [frame.text.count("x") + frame.text.count("o") for frame in frames] == list(range(int(length) + 1))
    assert Path(rlrun.evaluate(runs / "zoo", video="game.gif").video).stat().st_size > 1000
