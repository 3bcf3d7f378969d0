"""How many copies are built, when they are closed, and environments that allow only one."""

import json
import os
from pathlib import Path

import pytest

import rlrun
from rlrun import ConfigError, RunError
from tests.envs.lamps import lamps, why_not_exact
from tests.support import metrics_of, run_cli, save_config, spawn_cli, weights_of


def life():
    events = [line.split() for line in Path("life.log").read_text().splitlines()]
    return [event for event, _ in events], sum(event == "built" and int(pid) == os.getpid() for event, pid in events)


@pytest.mark.parametrize(
    ("settings", "copies", "here"),
    [
        ({"env__num_envs": 3}, 4, 4),
        ({"eval__episodes": 0}, 1, 1),
        ({"eval__shared_env": True}, 1, 1),
        ({"eval__scorer": "builtins:id"}, 1, 1),
        ({"env__num_envs": 3, "env__workers": 2, "eval__episodes": 0}, 3, 0),
    ],
)
def test_only_needed_copies_are_built_and_all_are_closed_after_the_results_are_saved(settings, copies, here):
    rlrun.train(lamps("Logged", train__steps=30, **settings), out="run")
    assert life() == (["built"] * copies + ["closed"] * copies, here)
    Path("life.log").unlink()
    rlrun.evaluate("run")
    assert life()[0] == ["built", "closed"]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_failing_close_is_a_warning_and_the_others_still_close(workers):
    config = lamps("Logged", {"close_fails": True}, train__steps=30, env__num_envs=2, eval__episodes=0)
    with pytest.warns(RuntimeWarning, match="close raised AssertionError: no way out"):
        rlrun.train(config, {"env.workers": workers}, "run")
    assert life()[0].count("closed") == 2


@pytest.mark.parametrize(
    ("name", "settings"),
    [("OneAtATime", {}), ("OneAtATime", {"env.workers": 1}), ("OneSimulator", {"eval.shared_env": True})],
)
def test_evaluating_in_the_training_copy_changes_nothing_that_is_learned_and_resumes_exactly(name, settings):
    events = []
    rlrun.train(lamps("Lamps", eval__episodes=0, network__frame_stack=2), out="plain")
    config = lamps(name, network__frame_stack=2)
    assert rlrun.train(config, settings | {"train.steps": 317}, "run", listener=events.append).exact_resume
    assert any("uses the training copy" in getattr(event, "text", "") for event in events) == (name == "OneAtATime")
    result = rlrun.resume("run", {"train.steps": 400, "env.workers": 0})
    assert (result.last_return, result.exact_resume) == (10, True)
    assert weights_of("run") == weights_of("plain")
    assert Path("run/episodes.csv").read_text() == Path("plain/episodes.csv").read_text()
    assert [row["step"] for row in metrics_of("run") if "eval_return" in row] == [160, 310, 317, 400]


def test_sharing_a_copy_that_ignores_its_seed_cuts_no_episode_and_says_that_it_is_not_exact():
    assert "is not exact" in why_not_exact(lamps("UnseededAndAlone"), None, "run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["last_return"], summary["episodes"]) == (10, 40)


@pytest.mark.slow
def test_a_game_that_is_built_once_in_a_process_is_swept_and_watched():
    config = save_config(lamps("OncePerProcess"))
    result = json.loads(run_cli("sweep", config, "--seeds", "1", "--jobs", "1", "--out", "sweep", "--json").stdout)
    (run,) = [path.parent for path in Path("sweep").rglob("summary.json")]
    assert not result["failed"] and "10" in json.dumps(result["groups"])
    assert "ansi lamp" in spawn_cli("eval", run, "--render", "--fps", "1000").stdout


def test_more_lanes_than_can_exist_get_the_remedy():
    with pytest.raises(RunError, match=r"FileExistsError.*set env.num_envs: 1"):
        rlrun.train(lamps("OneAtATime", env__num_envs=2))
    assert not Path("simulator.lock").exists()


def test_shared_env_is_refused_beside_another_environment():
    with pytest.raises(ConfigError, match=r"eval.shared_env: cannot apply with eval.env"):
        rlrun.train(lamps("Lamps", eval__shared_env=True, eval__env={"max_episode_steps": 5}))
