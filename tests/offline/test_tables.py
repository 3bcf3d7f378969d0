"""Learning from the logs of a whole table."""

import random
from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun import ConfigError, UserError
from tests.live import game
from tests.live.support import command, live_config
from tests.offline.logs import CHAIN, cut, offline_config, save_log, step
from tests.support import slow, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:the predicted start value")
TURNS = [(0, 1), (1, 1), (1, 2), (2, 1), (3, 1)]  # of `relay`: a state's number and an id
BY_HAND = {
    # The mover's reward, plus 0.9 of its own next value or minus 0.9 of the other seat's best.
    "negamax": [1 - 0.9 * (2 + 0.9 * -3.6), 2 + 0.9 * -3.6, -3, 0 - 0.9 * 4, 4],
    # All that the mover gets until its next turn, plus 0.9 of that turn's value. Seat 1 gives up in half of the games.
    "own_turns": [((1 - 2 + 0 + 0.9 * 4) + (1 + 3)) / 2, 2 + 0.9 * -4, -3, 0 - 4, 4],
}


def logged(episode, choose):
    """Plays one episode of a game of `tests.live.game`, and gives its lines."""
    lines = []
    answer = next(episode)
    while not answer.get("Done"):
        turn = answer
        answer = episode.send(selected := choose(turn["Actions"]))
        line = step(turn["State"], turn["Actions"], selected, answer["Reward"], answer["Done"])
        lines.append(line | {"Player": turn["Player"]})
    return lines


@pytest.fixture
def relay_log():
    save_log(logged(game.relay(0), min), logged(game.relay(0), max))


def values(run):
    policy = rlrun.load(run, last=True)
    return [policy.q_values(np.eye(4)[state], actions=[id])[0] for state, id in TURNS]


@pytest.mark.parametrize("backend", ["fused", slow("torch")])
@pytest.mark.parametrize("target", BY_HAND)
def test_the_targets_are_those_of_self_play(relay_log, target, backend):
    config = offline_config(self_play__target=target, backend=backend, algorithm__loss="mse", train__steps=800)
    result = rlrun.train(config, {"algorithm.lr.steps": 800}, "run")
    assert values("run") == pytest.approx(BY_HAND[target], abs=0.1)
    assert result.episodes == 2 and result.best_metric is None


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("target", BY_HAND)
def test_logs_and_live_play_teach_the_same_values(relay_log, target, share):
    config = live_config("relay", data={"path": "Data", "share": share}, self_play={"target": target})
    settings = {"algorithm.epsilon": 1, "algorithm.train_freq": 1, "self_play.past_opponents": 0, "eval.episodes": 0}
    rlrun.train(config, settings, "run")
    assert values("run") == pytest.approx(BY_HAND[target], abs=0.15)


def test_a_cut_off_game_bootstraps_from_the_next_player(relay_log):
    """Its one move pays 5, and leads to seat 1's first turn."""
    opening = [step([1, 0, 0, 0], [9], 9, [5, -5]) | {"Player": 0}, cut([0, 1, 0, 0], [1, 2]) | {"Player": 1}]
    save_log(opening, folder="Cut")
    config = offline_config(data__path=["Data", "Cut"], self_play__target="negamax", train__steps=800)
    rlrun.train(config, {"algorithm.lr.steps": 800}, "run")
    value = rlrun.load("run").q_values([1, 0, 0, 0], actions=[9])
    assert value == pytest.approx([5 - 0.9 * BY_HAND["negamax"][1]], abs=0.1)
    with pytest.raises(ConfigError, match="in no episode to train on does a player reach its next turn"):
        rlrun.train(offline_config(data__path="Cut"))


@pytest.mark.parametrize("settings", [{}, slow({"network.memory": "gru", "network.memory_size": 4})])
def test_a_table_needs_no_setting_and_resumes_exactly(relay_log, settings):
    config = offline_config(train__steps=60, data__validation=0.5, eval__extra_share=0.25)
    whole = rlrun.train(config, settings, "whole")
    rlrun.train(config, settings | {"train.steps": 25}, "parts"), rlrun.resume("parts", {"train.steps": 60})
    assert weights_of("parts") == weights_of("whole") and "target: own_turns" in Path("whole/config.yaml").read_text()
    assert whole.metric == "return" and whole.best_return is None and "held_out_td_error" in whole.validation
    with pytest.raises(UserError, match="cannot estimate a policy with a turn-based game"):
        rlrun.evaluate("whole", data="Data")


def test_a_run_with_both_resumes_exactly(relay_log):
    config = live_config("relay", data={"path": "Data", "pretrain_updates": 9}, env__arenas=2, train__steps=300)
    rlrun.train(config, out="whole"), rlrun.train(config, {"train.steps": 202}, "parts")
    assert rlrun.resume("parts", {"train.steps": 300}).exact_resume and weights_of("parts") == weights_of("whole")


@pytest.mark.slow
def test_logs_of_random_play_beat_the_games_bot_and_go_on_live():
    dice = random.Random(0)
    save_log(*(logged(game.sticks(seed), dice.choice) for seed in range(100)))
    env = {"command": command("sticks_with_a_bot")}
    config = offline_config(self_play__target="negamax", eval={"env": env, "opponent": "game", "episodes": 10})
    rlrun.train(config, out="logs")
    policy = rlrun.load("logs", last=True)
    assert [policy.act(np.arange(1, 8) == left, actions=[10, 20]) for left in (2, 4, 5, 7)] == [20, 10, 20, 10]
    assert rlrun.match("logs", "game", games=10).by_seat[0].score == 1
    judged = rlrun.evaluate("logs", {"env.command": command("sticks_with_a_bot", "none")}).returns
    rlrun.train({"env": env, "train": {"init_from": "logs", "steps": 10}, "eval": config["eval"]}, out="live")
    assert rlrun.evaluate("live").returns == judged
    assert rlrun.export("logs", out="bot.onnx")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"self_play__past_opponents": 0.5}, "self_play.past_opponents: cannot apply with `data`"),
        ({"eval__opponent": "random"}, "eval.opponent: needs a game to play in"),
        ({"env__id": "CartPole-v1"}, "data.path: the logged lines name a Player, and CartPole-v1 is not turn-based"),
        ({"data__path": "Single", "self_play__target": "own_turns"}, "the logged episodes name no Player"),
        ({"data__path": "Uneven", "self_play__target": "negamax"}, r"step 1 of logged episode 1 paid \[1.0, 0.0\]"),
        ({"data__path": "Three", "env__command": command("relay")}, "have 3 players, and .* has 2"),
        ({"eval__env": {"id": "open_spiel:tic_tac_toe"}}, "eval.env"),
    ],
)
def test_refusals(relay_log, settings, message):
    save_log(CHAIN, folder="Single")
    for folder, rewards in (("Uneven", [1, 0]), ("Three", [1, 0, 0])):
        save_log([step([0] * 4, [1], 1, rewards, True) | {"Player": 0}], folder=folder)
    with pytest.raises(ConfigError, match=message):
        rlrun.train(offline_config(**settings))


def test_a_table_gives_no_estimate_for_one_players_policy(relay_log):
    save_log([step([0] * 4, [1], 1, 1, True)], folder="Single")
    rlrun.train(offline_config(data__path="Single", train__steps=1), out="run")
    with pytest.raises(UserError, match="the logged lines name a Player"):
        rlrun.evaluate("run", data="Data")


def test_a_sweep_that_nothing_could_rank_is_refused_before_training(relay_log, trials_in_process):
    with pytest.raises(ConfigError, match="no estimate can rank trials of a turn-based game"):
        rlrun.sweep(offline_config(), seeds=1, out="sweep")
    assert not Path("sweep").exists()
