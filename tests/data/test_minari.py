import warnings

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import rlrun
from rlrun import UserError
from rlrun.config.schema import DataConfig
from rlrun.data.read import read_dataset
from tests.offline.logs import offline_config


@pytest.fixture(autouse=True)
def local_data_sets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def save(episodes, **spaces):
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("own/test-v0", episodes, **spaces)


def episode(observations, actions, is_done):
    ends = np.arange(len(actions)) == len(actions) - 1
    rewards = [0.5 * (step + 1) for step in range(len(actions))]
    return EpisodeBuffer(
        None, None, None, observations, actions, rewards, list(ends & is_done), list(ends & ~is_done), {}
    )


def test_dicts_masks_offsets_and_both_endings():
    sees = spaces.Dict(action_mask=spaces.MultiBinary(3), cell=spaces.Discrete(2), gold=spaces.Box(0, 9, (1,)))
    seen = {
        "action_mask": np.array([[1, 1, 0], [0, 1, 1], [1, 0, 0]], np.int8),
        "cell": np.array([0, 1, 0]),
        "gold": np.array([[3], [4], [5]], np.float32),
    }
    episodes = [episode(seen, np.array([-1, 1]), np.bool_(is_done)) for is_done in (True, False)]
    save(episodes, observation_space=sees, action_space=spaces.Discrete(3, start=-1))
    found = read_dataset(DataConfig("minari:own/test-v0"), print)
    assert found.state.tolist() == [[1, 0, 3], [0, 1, 4], [0, 1, 4], [1, 0, 3], [0, 1, 4], [1, 0, 5]]
    assert found.ids.tolist() == [0, 1, 1, 2, 2, 0, 1, 1, 2, 0] and found.selected.tolist() == [0, 1, 0] * 2
    assert found.reward.tolist() == [0.5, 1, 0] * 2 and found.terminal.tolist() == [False, True] + [False] * 4
    assert rlrun.inspect("minari:own/test-v0").truncated == 1


def test_a_lake_is_learned_and_played():
    lake = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}
    path = episode(np.array([0, 4, 8, 9, 13, 14, 15]), np.array([1, 1, 2, 1, 2, 2]), np.True_)
    save([path] * 2, env=gymnasium.make(lake["id"], **lake["kwargs"]))
    config = offline_config(data__path="minari:own/test-v0", eval__env=lake, algorithm__imitation=True)
    assert rlrun.train(config, out="run").best_return == 1 and rlrun.resume("run", {"train.steps": 410}).exact_resume


def test_a_missing_data_set_and_continuous_actions_are_named():
    with pytest.raises(UserError, match="there is no local Minari data set own/test-v0"):
        rlrun.inspect("minari:own/test-v0")
    box = spaces.Box(0, 1, (1,))
    save([episode(np.zeros((2, 1), "f"), np.zeros((1, 1), "f"), np.True_)], observation_space=box, action_space=box)
    with pytest.raises(UserError, match="rlrun reads Discrete ones"):
        rlrun.inspect("minari:own/test-v0")


def faulty(**changes):
    """Saves three episodes of three steps, of which the second has these changes."""
    good = {
        "observations": {"action_mask": np.ones((4, 2), np.int8), "x": np.zeros((4, 1), "f")},
        "actions": np.zeros(3, int),
        "rewards": [1.0] * 3,
        "terminations": [False] * 3,
        "truncations": [False, False, True],
        "infos": {},
    }
    changes["observations"] = good["observations"] | changes.get("observations", {})
    sees = spaces.Dict(action_mask=spaces.MultiBinary(2), x=spaces.Box(0, 9, (1,)))
    episodes = [EpisodeBuffer(**fields) for fields in (good, good | changes, good)]
    save(episodes, observation_space=sees, action_space=spaces.Discrete(2))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"observations": {"x": np.zeros((3, 1), "f")}}, "observations['x'] has 3 entries for 3 steps"),
        ({"observations": {"x": np.zeros((5, 1), "f")}}, "observations['x'] has 5 entries for 3 steps"),
        ({"observations": {"action_mask": np.ones((3, 2), np.int8)}}, "action_mask has the shape (3, 2)"),
        ({"infos": {"action_mask": np.ones((3, 2), np.int8)}}, "store the reset's mask"),
        ({"infos": {"action_mask": np.ones((4, 3), np.int8)}}, "must have (4, 2)"),
        ({"rewards": [0.0, 1.0, 1.0, 1.0]}, "rewards has 4 values for 3 steps"),
        ({"terminations": [False] * 2}, "terminations has 2 values for 3 steps"),
        ({"truncations": [True, False, True]}, "it ends at step 1 of 3"),
        ({"terminations": [False, True, False]}, "it ends at step 2 of 3"),
        ({"actions": np.array([0, 2, 0])}, "the action 2 is not in Discrete(2)"),
    ],
)
def test_arrays_that_do_not_line_up_name_their_episode(changes, problem):
    faulty(**changes)
    found = rlrun.inspect("minari:own/test-v0")
    (message,) = found.problems
    assert message.startswith("minari:own/test-v0, episode 1: ") and problem in message
    assert (found.episodes, found.skipped, found.mean_return) == (2, 1, 3)
    with pytest.raises(UserError, match="episode 1: "):
        read_dataset(DataConfig("minari:own/test-v0"), print)


def test_episodes_without_their_last_observation_are_not_merged():
    episodes = [episode(np.full((3, 1), number, "f"), np.zeros(3, int), np.False_) for number in range(20)]
    save(episodes, observation_space=spaces.Box(0, 99, (1,)), action_space=spaces.Discrete(2))
    found = rlrun.inspect("minari:own/test-v0")
    assert (found.episodes, len(found.problems)) == (0, 20)
