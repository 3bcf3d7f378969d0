"""Environments as people write them: the forms of their values, their masks, and their faults."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun import ConfigError, RunError
from rlrun.errors import UserCodeError
from tests.agents import advance, agent_of, stored
from tests.envs.lamps import lamps
from tests.support import CARTPOLE, run_cli, save_config, small_config

HABITS = "QuitsPygame ExitsOnClose OneAtATime WiredWhenBuilt GlobalDice MaskMethod JoinedMask Switches BareNumber"


@pytest.mark.parametrize("name", [*HABITS.split(), "NoneAtTheEnd", "WantsNumpy", "NoInfo", "PixelsAlreadyScaled"])
def test_each_habit_gets_its_right_value_from_the_command(name):
    is_wrong = name == "PixelsAlreadyScaled"
    config = save_config(lamps(name, train__steps=1000))
    result = json.loads(run_cli("train", config, "--json", status=int(is_wrong)).stdout)
    if is_wrong:
        assert "the observation holds 0." in result["error"] and "uint8 of shape (8, 8, 1)" in result["error"]
    else:
        assert (result["last_return"], result["exact_resume"]) == (10, True)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("Shaped", {"declared": [1, 4], "given": [4]}),
        ("Shaped", {"declared": [4], "given": [1, 4]}),
        ("Shaped", {"declared": [1], "given": [], "in_dict": True}),
        ("Arrays", {}),
        ("wrapped_mask_method", {}),
        ("old_gym", {"takes_seed": False}),
        ("old_gym", {"takes_seed": True}),
    ],
)
def test_other_forms_train_under_a_step_limit(name, kwargs):
    result = rlrun.train(lamps(name, kwargs, env__max_episode_steps=20), out="run")
    assert (result.last_return, result.exact_resume) == (10, True)


def test_a_policy_takes_the_forms_that_training_took():
    rlrun.train(lamps("BareNumber"), out="bare")
    assert [rlrun.load("bare").act(obs) for obs in (0.0, [1], np.ones((1, 1)), {"observation": 0})] == [0, 1, 1, 0]
    rlrun.train(lamps("JoinedMask"), out="joined")
    for mask in ([0, 1, 0, 0, 1], ([0, 1], [0, 0, 1]), [[0, 1], [0, 0, 1]], [0, 0, 0, 0, 0, 1]):
        assert rlrun.load("joined").act([1, 0], mask).tolist() == [1, 2]
    rlrun.train(lamps("Switches"), out="switches")
    assert rlrun.load("switches").act([0, 1]).tolist() == [0, 1]


def test_shapes_that_order_their_values_differently_are_refused():
    with pytest.raises(RunError, match=r"has shape \(3, 2\), and its space says \(2, 3\)"):
        agent_of(lamps("Shaped", {"declared": [2, 3], "given": [3, 2]}))


@pytest.mark.parametrize("value", ["400", "nan", "-1", "0.5"])
def test_a_pixel_that_storing_would_change_is_named(value):
    with pytest.raises(RunError, match=f"the observation holds {value}.*uint8 of shape"):
        agent_of(lamps("Pixels", {"value": value}))
    assert agent_of(lamps("Pixels", {"value": 255})).source.envs.rollout.obs[0].min() == 255


def test_a_mask_that_fits_both_layouts_needs_the_key():
    with pytest.raises(ConfigError, match=r"env.mask_layout: a mask of 4 entries .* has two readings"):
        rlrun.train(lamps("TwoByTwo"))
    for layout, allowed in (("dimensions", {1, 3}), ("combinations", {0, 1, 3})):
        agent = advance(agent_of(lamps("TwoByTwo", env__mask_layout=layout, algorithm__epsilon=1)), 60)
        assert set(agent.source.replay.ring.action[stored(agent)[0], 0]) == allowed
    rlrun.train(lamps("TwoByTwo", env__mask_layout="dimensions"), out="run")
    assert rlrun.load("run").act([1, 0], [1, 1, 0, 1]).tolist() == [0, 1]


def test_old_gym_without_shimmy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "shimmy", None)
    with pytest.raises(ConfigError, match="old gym package: `pip install shimmy`"):
        rlrun.train(lamps("old_gym", {"takes_seed": False}))


def test_minigrid_trains_without_its_mission():
    with pytest.raises(ConfigError, match="write PACKAGE:Popular-Nothing-v0"):
        rlrun.train(small_config({"id": "Popular-Nothing-v0"}))
    events, env = [], {"id": "minigrid:MiniGrid-Empty-8x8-v0", "wrappers": ["minigrid.wrappers.FullyObsWrapper"]}
    assert rlrun.train(small_config(env, train__steps=120, eval__episodes=0), listener=events.append).updates
    assert "the observation['mission'] is text, and is left out" in [getattr(event, "text", "") for event in events]


def test_running_statistics_are_refused_in_favour_of_standardize():
    with pytest.raises(ConfigError, match=r"NormalizeObservation .* `network.standardize` does its work"):
        rlrun.train(small_config(CARTPOLE | {"wrappers": ["gymnasium.wrappers:NormalizeObservation"]}))
    assert not Path("runs").exists()


@pytest.mark.parametrize("at_step", [0, 2300])
def test_files_land_where_they_were_asked_to_when_the_environment_changes_folder(at_step):
    Path("assets").mkdir()
    Path("assets/sprite").touch()
    home, config = Path.cwd(), lamps("WanderingOff", {"at_step": at_step}, train__steps=2400, eval__every=0)
    assert rlrun.train(config, {"env.num_envs": 1 if at_step else 2}, "run").run == "run"
    assert rlrun.evaluate("run", video="a.gif").video == "a.gif"
    assert rlrun.collect("run", out="logs", episodes=1).out == "logs"
    assert Path.cwd() == home and [path.name for path in Path("assets").iterdir()] == ["sprite"]
    assert all(map(Path.exists, map(Path, ("run/summary.json", "a.gif", "logs/episode_00000.jsonl"))))


def test_a_module_that_changes_folder_and_draws_as_it_is_imported():
    Path("assets").mkdir()
    Path("assets/sprite").touch()
    Path("mover.py").write_text(
        "import os, numpy\nfrom tests.habits import WiredWhenBuilt\nos.chdir('assets'); numpy.random.rand(9)\n"
        "def make():\n    open('sprite').close()\n    return WiredWhenBuilt()\n"
    )
    result = rlrun.train(lamps("Lamps", env__factory="mover.make", train__steps=1000), out="run")
    assert result.last_return == 10 and Path("run/summary.json").exists()


@pytest.mark.parametrize("where", ["constructor", "reset", "step"])
def test_an_exit_inside_the_environment_is_an_error_that_says_so(where):
    with pytest.raises(UserCodeError, match=rf"{where.replace('constructor', 'Exits')} called sys.exit\(0\)"):
        rlrun.train(lamps("Exits", {"where": where}))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (lamps("Lamps", eval__env={"factory": "tests.envs.quirks:Blind"}), "the observation holds nan, and must be"),
        (lamps("Lamps", eval__scorer="tests.envs.quirks:score_as_dict"), r"a dict with the keys \['mean'\], and eval"),
        (lamps("Arrays", {"success": [True, False]}), r"info\['is_success'\] is array\(\[ True, False\]\)"),
    ],
)
def test_a_bad_value_names_its_cause(config, message):
    with pytest.raises(RunError, match=message):
        rlrun.train(config)
