import json
from pathlib import Path

import pytest

import rlrun
from rlrun import UserError
from rlrun.evaluation import check
from tests.envs.lamps import lamps
from tests.support import CARTPOLE, run_cli, save_config, small_config
from tests.teams.games import script


@pytest.fixture(autouse=True)
def _few_steps(monkeypatch):
    monkeypatch.setattr(check, "MOST_STEPS", 400)
    monkeypatch.setattr(check, "SECONDS", 600)


def test_the_command_reports_a_sound_environment_and_writes_nothing():
    found = json.loads(run_cli("check", save_config(lamps("GlobalDice")), "--json").stdout)
    assert found["random_return"] == pytest.approx(5, abs=1) and found["steps_per_second"] > 0
    assert (found["follows_seed"], found["copies_agree"], found["problems"], found["warnings"]) == (True, True, [], [])
    assert (found["input_range"], found["reward_range"]) == ([0, 1], [0, 1])
    assert [path.name for path in Path().iterdir()] == ["config.yaml"]


def test_the_command_exits_with_2_on_a_problem():
    done = run_cli("check", save_config(lamps("Lamps")), "env.factory=tests.envs.quirks:OneSimulator", status=2)
    assert "numbers of shape (2,)" in done.stdout and "eval.shared_env: true" in done.stderr


@pytest.mark.parametrize(
    ("config", "problem", "warning"),
    [
        (lamps("OneSimulator", {"seeded": False}), "drive one simulator", "the same seed"),
        (lamps("OneSimulator", eval__shared_env=True), None, None),
        (lamps("OneAtATime"), None, "evaluation will use the training copy"),
        (lamps("OneAtATime", env__num_envs=2), "set env.num_envs: 1", None),
        (lamps("Unseeded"), None, "the same seed"),
        (lamps("WiredByEntropy"), None, "two copies gave different episodes"),
        (lamps("Huge"), None, "inputs reach 1000"),
        (lamps("Blind"), "the observation holds nan", None),
        (lamps("TwoByTwo"), "env.mask_layout", None),
        (lamps("ExitsOnClose"), None, "close called sys.exit()"),
        (small_config({"id": "Pendulum-v1"}), None, None),
        (small_config(CARTPOLE | {"stepping": "table"}), "env.stepping", None),
        (small_config(CARTPOLE | {"stepping": "native", "num_envs": 4}), None, None),
    ],
)
def test_problems_and_warnings(config, problem, warning):
    found = rlrun.check(config)
    for expected, texts in ((problem, found.problems), (warning, found.warnings)):
        assert [expected in text for text in texts] == [True] if expected else not texts


@pytest.mark.parametrize("api", ["mappo", "pettingzoo", "gymnasium-team"])
def test_teams(api):
    found = rlrun.check(small_config(script(api), network__mixer="qmix"))
    assert (found.random_return, found.follows_seed, found.problems) == (12, True, [])
    assert found.spaces["global state"] == "2 numbers"


def test_atari():
    found = rlrun.check({"env": {"id": "pong", "api": "atari", "max_episode_steps": 100}})
    assert (found.follows_seed, found.copies_agree, found.problems) == (True, True, [])
    assert found.random_return < 0 and "an image" in found.spaces["observation"]


def test_logged_episodes_are_sent_to_inspect():
    with pytest.raises(UserError, match="rlrun inspect Data"):
        rlrun.check({"data": {"path": "Data"}})
