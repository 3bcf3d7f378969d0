"""Continuous controls in a live game and in logs."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import rlrun
from rlrun import ConfigError, RunError, UserError
from tests.live.support import command, live_config
from tests.offline.logs import offline_config, save_log, step
from tests.support import small_config

PQN = {"replay": {"rollout_steps": 8}}


def lines_in(folder):
    return [json.loads(line) for file in sorted(Path(folder).iterdir()) for line in file.read_text().splitlines()]


def test_axes_are_learned_with_no_setting():
    result = rlrun.train({"env": {"command": command("dial"), "arenas": 8}, "train": {"steps": 6000}}, out="run")
    policy = rlrun.load("run")
    assert result.best_return > -0.15
    assert [*policy.act([1]), *policy.act([-1])] == pytest.approx([0.5, -1, -0.5, -1], abs=0.15)


def test_collect_logs_the_axes_and_offline_learning_refuses_them_by_name():
    rlrun.train(live_config("glide", train__steps=200, network__action_bins=7), out="run")
    assert rlrun.collect("run", out="Data", episodes=1).steps == 7
    lines, policy = lines_in("Data"), rlrun.load("run")
    assert lines[-1].keys() == {"State", "Truncated"}
    for line, following in pairwise(lines):
        assert line["Axes"] == policy.act(line["State"]).tolist()
        assert following["State"] == pytest.approx([line["State"][0] + line["Axes"][0]], abs=1e-5)
    refusal = "line 1: the line has Axes, and logs of continuous controls cannot be learned offline"
    assert refusal in rlrun.inspect("Data").problems[0]
    with pytest.raises(UserError, match=refusal):
        rlrun.train(offline_config())


def test_collect_logs_a_box_in_its_own_units():
    rlrun.train(small_config({"id": "Pendulum-v1", "max_episode_steps": 40}, train__steps=10), out="run")
    rlrun.collect("run", out="Data", episodes=1, epsilon=1)
    assert 1 < max(abs(line["Axes"][0]) for line in lines_in("Data")[:-1]) <= 2


@pytest.mark.slow
def test_a_sweep_and_pqn_are_told_that_the_game_has_no_ids(trials_in_process):
    config = {"env": {"command": command("dial"), "arenas": 4}, "train": {"steps": 256}}
    for run in (lambda *more: rlrun.sweep(config, *more, seeds=1), lambda *more: rlrun.train(config | PQN, *more)):
        with pytest.raises(ConfigError, match=r"needs `network.action_ids: false`"):
            run()
        run({"network.action_ids": False})
    assert len(list(Path("runs").rglob("best.safetensors"))) == 2


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        ("dial", {"data": {"path": "Data"}}, "data: cannot apply: .* has Axes"),
        ("shop", {"network__action_bins": 5}, "network.action_bins: cannot apply: .* lists Actions"),
        ("shop", {"network__action_ids": False}, "network.action_ids: must be true"),
    ],
)
def test_refusals(game, settings, message):
    save_log([step([0], [1], 1, 1, True)])
    with pytest.raises(ConfigError, match=message):
        rlrun.train(live_config(game, **settings))


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        ({"Axes": 0}, {}, "Axes is 0, and must be the number of controls"),
        ({"Axes": 10**9}, {}, "from 1 to 1,024"),
        ({"Axes": [0.5]}, {}, "Axes: Expected `int"),
        ({"Axes": 1, "Player": 0}, {}, "Axes cannot apply to a turn-based game"),
        ({"Axes": 1}, {"Axes": 2}, "Axes is 2, and was 1 at first"),
        ({"Axes": 1}, {"Actions": [1]}, "Axes is missing"),
    ],
)
def test_faults(first, later, message):
    first, later = (json.dumps({"State": [0], "Reward": 0, "Done": False} | one) for one in (first, later))
    program = f"import sys\nfor line in sys.stdin: print({first!r} if 'Reset' in line else {later!r}, flush=True)"
    with pytest.raises(RunError, match=message):
        rlrun.train(live_config(env__command=[sys.executable, "-c", program]))
