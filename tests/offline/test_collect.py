import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlrun
from rlrun import UserError
from tests.offline.logs import offline_config
from tests.support import game, run_cli, small_config
from tests.teams.games import script


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize(("ending", "cap", "count"), [("terminated", None, 2), ("truncated", None, 3), ("both", 1, 2)])
def test_what_is_written(ending, cap, count):
    env = game("Counter", lengths=[2], rewards=[3, 4], ending=ending, mask=[0, 1, 0], final_mask=[1, 0, 1])
    shaping = [{"type": "scale", "factor": 9}]
    rlrun.train(small_config(env, train__steps=1, eval__max_episode_steps=cap, shaping=shaping), out="run")
    result = rlrun.collect("run", out="Data", episodes=3, epsilon=0.5)
    assert (result.episodes, result.steps, result.mean_return) == ((3, 3, 3) if cap else (3, 6, 7))
    expected = [
        {"State": [0], "Actions": [1], "SelectedAction": 1, "Reward": 3, "Done": False},
        {"State": [1], "Actions": [1], "SelectedAction": 1, "Reward": 4, "Done": ending == "terminated"},
        {"State": [2], "Actions": [0, 2], "Truncated": True},
    ]
    if cap:
        expected[1] = {"State": [1], "Actions": [1], "Truncated": True}
    assert lines_of("Data/episode_00002.jsonl") == expected[:count]


def test_a_discrete_observation_is_one_hot_and_an_id_is_an_index():
    rlrun.train(small_config(game("AnySpace"), train__steps=1), out="run")
    run_cli("collect", "run", "--out", "Data", "--episodes", 20, "--epsilon", 1)
    lines = [lines_of(path)[0] for path in Path("Data").iterdir()]
    assert all(sorted(line["State"]) == [0] * 18 + [1] and line["Actions"] == [0, 1, 2] for line in lines)
    assert {(line["SelectedAction"], line["Reward"]) for line in lines} == {(0, -1), (1, 0), (2, 1)}


def test_the_whole_cycle_finds_the_lakes_goal_from_random_play():
    lake = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False, "desc": ["SFF", "FHF", "FFG"]}}
    rlrun.train(small_config(lake, train__steps=1), out="online")
    assert rlrun.collect("online", out="Data", episodes=200, epsilon=1).mean_return < 0.3
    assert (
        rlrun.train(
            offline_config(eval__env=lake, train__steps=800, algorithm__lr__steps=800), out="offline"
        ).best_return
        == 1
    )
    assert rlrun.evaluate("offline").mean_length == 4
    assert "policy" in run_cli("eval", "offline", "--render").stdout
    policy, env = rlrun.load("offline"), gym.make(lake["id"], **lake["kwargs"])
    cell = env.reset()[0]
    for _ in range(4):
        cell, reward, *_ = env.step(policy.act(np.eye(9)[cell], actions=range(4)))
    assert reward == 1


@pytest.mark.parametrize(
    ("env", "message"), [(script("mappo"), "team"), (game("AnySpace", observation="frames"), "images")]
)
def test_refusals(env, message):
    rlrun.train(small_config(env, train__steps=1), out="run")
    with pytest.raises(UserError, match=message):
        rlrun.collect("run", out="Data")
    with pytest.raises(UserError, match="not an empty folder"):
        rlrun.collect("run", out="run")
    assert not Path("Data").exists()
