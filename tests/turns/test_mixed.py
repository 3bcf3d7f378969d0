"""Mixed moves: when they are learned, how they are drawn, and how they are judged."""

import json
from contextlib import ExitStack
from math import log, sqrt

import numpy as np
import pyspiel
import pytest
import torch
from open_spiel.python.algorithms.exploitability import exploitability
from open_spiel.python.policy import TabularPolicy

import rlrun
from rlrun.config.resolve import resolve, to_values
from rlrun.config.settings import Settings
from rlrun.training.builder import build_agent
from tests.agents import advance, agent_of
from tests.live.support import command
from tests.support import assert_resume_is_exact, metrics_of, run_cli, slow
from tests.turns.games import TICTACTOE, aec, spiel

KUHN = spiel("kuhn_poker")
PENNIES = aec("Pennies")
LIVE_PENNIES = {"command": command("pennies"), "arenas": 16}
QUICK = {"device": "cpu", "network.hidden": [16], "eval.episodes": 4, "eval.extra_share": 0}


def settled(env, overrides=None):
    with ExitStack() as closers:
        return build_agent(Settings({"env": env}, QUICK | (overrides or {})), closers, print).config


@pytest.mark.parametrize(
    ("env", "overrides", "is_mixed"),
    [
        (KUHN, {}, True),
        (spiel("matrix_rps"), {}, True),
        (PENNIES, {}, True),
        (LIVE_PENNIES, {}, True),
        (TICTACTOE, {}, False),
        (spiel("pig", players=3), {}, False),
        (TICTACTOE, {"self_play.mixed": True}, True),
        (PENNIES, {"self_play.mixed": False}, False),
        (PENNIES, {"self_play.target": "negamax"}, False),
        (PENNIES, {"algorithm.munchausen": False}, False),
        (PENNIES, {"network.head.type": "quantile"}, False),
    ],
)
def test_moves_are_mixed_unless_the_game_is_known_to_hide_nothing(env, overrides, is_mixed):
    config = settled(env, overrides)
    assert config.self_play.mixed is config.algorithm.munchausen is is_mixed
    assert config.self_play.target == "own_turns" or not is_mixed


@pytest.mark.parametrize(
    ("env", "overrides", "message"),
    [
        ({"id": "CartPole-v1"}, {}, "self_play.mixed: applies to `api: turn-based` alone"),
        (KUHN, {"self_play.target": "negamax"}, "self_play.mixed: cannot apply with negamax"),
        (KUHN, {"network.noisy": True}, "self_play.mixed: cannot apply with network.noisy"),
        (KUHN, {"algorithm.munchausen": False}, "algorithm.munchausen: must be true with self_play.mixed"),
    ],
)
def test_what_rules_them_out_is_named(env, overrides, message):
    with pytest.raises(rlrun.ConfigError, match=message):
        resolve(Settings({"env": env}, {"self_play.mixed": True, **overrides}))


def test_a_sweeps_point_leaves_their_defaults_open():
    point = to_values(resolve(Settings({"env": KUHN}, QUICK)), leaves_open=True)
    with ExitStack() as closers:
        assert build_agent(Settings(point), closers, print).config == settled(KUHN)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_legal_moves_are_drawn_by_the_softmax(backend):
    """At the temperature 0.5, a lead of log(3) / 2 makes a move three times as likely."""
    settings = {"backend": backend, "network.dueling": False, "env.num_envs": 50, "algorithm.epsilon": 0}
    settings["replay.capacity"] = 10_000
    agent = agent_of(Settings({"env": PENNIES}, QUICK | settings).values)
    layer = agent.learner.network.head.layer
    layer.weight.data.zero_()
    layer.bias.data.copy_(torch.tensor([log(3) / 2, 0, 9]))
    replay = advance(agent, 80).source.replay
    moves = replay.ring.action[replay.stored_steps().slots]
    assert len(moves) == 4000 and moves.max() == 1
    assert moves.mean() == pytest.approx(0.25, abs=0.02)


def test_the_temperature_follows_the_spread_of_the_returns():
    """Random play pays 2, 1, -1 and -1 in turn, whose root mean square is √7 / 2."""
    run = rlrun.train({"env": aec("Pennies", unit=1000)}, QUICK | {"train.steps": 1200, "algorithm.epsilon": 1}).run
    assert float(rlrun.load(run).network.temperature) == pytest.approx(0.5 * 1000 * sqrt(7) / 2, rel=0.05)


@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        (aec("Pennies", unit=0.001), {}),
        slow(PENNIES, {"backend": "torch"}),
        slow(PENNIES, {"network.memory": "gru", "network.memory_size": 4}),
        slow(PENNIES, {"train.overlap": True}),
        slow(LIVE_PENNIES, {}),
    ],
)
def test_the_equilibrium_of_uneven_pennies_is_learned(env, overrides):
    settings = {"train.steps": 60_000, "algorithm.train_freq": 32, "algorithm.epsilon": 0, "eval.every": 0}
    settings |= {"network.hidden": [64], "algorithm.batch_size": 256, "replay.capacity": 2048}
    result = rlrun.train({"env": env}, QUICK | settings | overrides)
    assert result.backend == overrides.get("backend", "fused")
    policy = rlrun.load(result.run)
    for seat in (0, 1):
        if env is LIVE_PENNIES:
            chances = policy.probabilities(np.eye(2)[seat], actions=[7, 9])
        else:
            chances = policy.probabilities(np.ones(1), mask=[1, 1, 0], agent=seat)
        assert chances[:2] == pytest.approx([0.4, 0.6], abs=0.07)


@pytest.mark.parametrize("overrides", [{}, {"network.memory": "gru"}, {"train.overlap": True, "backend": "torch"}])
def test_a_resume_is_exact(overrides):
    lengths = {f"algorithm.{name}.steps": 300 for name in ("lr", "epsilon", "munchausen_alpha")}
    settings = QUICK | lengths | {"env.num_envs": 3, "algorithm.learning_starts": 50, "algorithm.batch_size": 8}
    assert_resume_is_exact(Settings({"env": spiel("kuhn_poker", players=3)}, settings | overrides).values)


@pytest.mark.parametrize(
    ("name", "at_random"),
    [("kuhn_poker", 11 / 24), ("leduc_poker", 2.373611), ("matrix_rps", 0), ("connect_four", None)],
)
def test_the_exploitability_of_random_play(name, at_random):
    run = rlrun.train({"env": spiel(name)}, QUICK | {"train.steps": 16}).run
    assert rlrun.evaluate(run, skill=0, episodes=2).exploitability == pytest.approx(at_random, abs=1e-6)


def test_the_exploitability_of_a_bot_that_remembers_is_open_spiels():
    settings = {"train.steps": 3000, "network.memory": "gru", "algorithm.lr": 0.02}
    run = rlrun.train({"env": KUHN}, QUICK | settings).run
    policy = rlrun.load(run)
    game = pyspiel.load_game("kuhn_poker")
    table = TabularPolicy(game)
    for state, row in zip(table.states, table.action_probability_array, strict=True):
        policy.reset()
        earlier = game.new_initial_state()
        for move in state.history():
            if (seat := earlier.current_player()) >= 0:
                policy.act(earlier.information_state_tensor(), np.arange(2) == move, agent=seat)
            earlier.apply_action(move)
        row[:] = policy.probabilities(state.information_state_tensor(), mask=[1, 1], agent=state.current_player())
    printed = json.loads(run_cli("eval", run, "--json").stdout)
    assert printed["exploitability"] == pytest.approx(exploitability(game, table), abs=1e-6)
    assert "exploitability" in run_cli("eval", run).stdout


@pytest.mark.parametrize("mixed", [True, False])
def test_the_least_exploitable_weights_are_the_best(mixed):
    settings = {"train.steps": 16_000, "eval.every": 2000, "eval.extra_share": 0.25, "self_play.mixed": mixed}
    result = rlrun.train({"env": KUHN}, QUICK | settings)
    curve = [row["eval_exploitability"] for row in metrics_of(result.run) if "eval_exploitability" in row]
    assert len(curve) == 8 and len(set(curve)) > 1
    assert result.exploitability == pytest.approx(min(curve)) == rlrun.evaluate(result.run).exploitability


def test_elsewhere_the_last_weights_are_the_best_unless_an_opponent_is_named():
    settings = QUICK | {"train.steps": 4000, "eval.every": 200, "eval.episodes": 20}
    assert rlrun.train({"env": PENNIES}, settings).best_step == 4000
    result = rlrun.train({"env": PENNIES}, settings | {"eval.opponent": "random"})
    assert result.best_return == max(row.get("eval_return", -9) for row in metrics_of(result.run))


def test_a_greedy_heir_of_mixed_weights_draws_nothing():
    donor = rlrun.train({"env": KUHN}, QUICK | {"train.steps": 1600}).run
    heir = rlrun.train({"env": KUHN}, QUICK | {"train.steps": 1600, "train.init_from": donor, "self_play.mixed": False})
    assert rlrun.load(donor).network.temperature > 0 == rlrun.load(heir.run, last=True).network.temperature


@pytest.mark.slow
def test_kuhn_poker_becomes_hard_to_exploit():
    result = rlrun.train({"env": KUHN, "train": {"steps": 200_000}}, {"device": "cpu", "eval.every": 0})
    assert result.exploitability < 0.12 and not result.diagnosis  # Every greedy bot gives up a sixth or more.
