import os
import signal
from pathlib import Path

import psutil
import pytest

import rlrun
from rlrun import ConfigError, RunError
from tests.agents import small_agent
from tests.support import (
    CARTPOLE,
    has_ended,
    run_cli,
    save_config,
    slow,
    small_config,
    start_cli,
    wait_until,
    weights_of,
)
from tests.teams.games import script, team

PROTOCOLS = {
    "gymnasium": {"id": "Taxi-v4", "max_episode_steps": 15},
    "mappo": {"factory": "examples.dragon:Dragon", "api": "mappo"},
    "pettingzoo": {"id": "mpe2.simple_speaker_listener_v4", "api": "pettingzoo"},
    "gymnasium-team": {"id": "Foraging-5x5-2p-1f-v3", "api": "gymnasium-team"},
    "atari": {"id": "pong", "api": "atari", "max_episode_steps": 20, "kwargs": {"img_height": 20, "img_width": 20}},
}


def troubled(fault, **overrides):
    env = team("Troubled", "gymnasium", fault=fault, at=75) | {"num_envs": 2, "workers": 2}
    return small_config(env, train__steps=300, eval__episodes=0, **overrides)


@pytest.mark.parametrize("api", [api if api == "gymnasium" else slow(api) for api in PROTOCOLS])
def test_workers_change_no_bit(api):
    mixer = "none" if api in ("gymnasium", "atari") else "qmix"
    config = small_config(PROTOCOLS[api], env__num_envs=3, train__steps=240, eval__episodes=0, network__mixer=mixer)
    rlrun.train(config, out="here")
    rlrun.train(config, {"env.workers": 2}, "there")
    assert weights_of("there") == weights_of("here")
    assert Path("there/episodes.csv").read_text() == Path("here/episodes.csv").read_text()


@pytest.mark.slow
def test_workers_rebuild_the_open_episodes_of_a_resumed_run():
    config = small_config(PROTOCOLS["mappo"], env__num_envs=3, train__steps=240)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 150}, "parted")
    assert rlrun.resume("parted", {"train.steps": 240, "env.workers": 2}).exact_resume
    assert weights_of("parted") == weights_of("whole")


@pytest.mark.parametrize(
    ("fault", "message", "traceback"),
    [
        ("raise", "lane 0, step .*ZeroDivisionError: the simulator broke", "in go_wrong"),
        slow("exit", "the worker of lane 0 exited with status 3", "None"),
        slow("crash", "the worker of lane 0 was ended by signal 11", "in go_wrong"),
        slow("hang", "the worker of lane 0 gave no answer for 2 s", "in go_wrong"),
    ],
)
def test_a_failing_worker_leaves_its_traceback_a_good_checkpoint_and_no_process(fault, message, traceback):
    with pytest.raises(RunError, match=message) as caught:
        rlrun.train(troubled(fault, env__worker_timeout=2), out="run")
    assert traceback in str(caught.value.__cause__)
    pids = [int(path.stem) for path in Path().glob("*.pid")]
    assert len(pids) == 2 and not any(map(psutil.pid_exists, pids))
    wait_until(lambda: all(has_ended(int(path.stem)) for path in Path().glob("*.simulator")))
    Path("mended").touch()
    assert max(Path("run/checkpoints").iterdir()).name == "step-000000000148.safetensors"
    rlrun.resume("run", {"env.workers": 0})
    rlrun.train(troubled(fault, env__workers=0), out="whole")
    assert weights_of("run") == weights_of("whole")


def test_the_command_shows_a_workers_traceback():
    stderr = run_cli("train", save_config(troubled("raise", env__workers=1)), status=1).stderr
    assert 'raise ZeroDivisionError("the simulator broke")' in stderr


@pytest.mark.slow
def test_no_process_outlives_a_killed_trainer():
    trainer = start_cli("train", save_config(troubled("spin")))
    wait_until(lambda: any(Path().glob("*.simulator")))
    children = psutil.Process(trainer.pid).children(recursive=True)
    trainer.kill()
    trainer.communicate()
    assert len(children) >= 3
    wait_until(lambda: all(map(has_ended, children)))


@pytest.mark.slow
def test_ctrl_c_reaches_the_workers_too_and_still_saves():
    Path("mended").touch()
    trainer = start_cli("train", save_config(troubled("raise")), "train.steps=1e9", "--out", "run")
    wait_until(lambda: len(list(Path().glob("*.pid"))) == 2)
    for pid in (*(int(path.stem) for path in Path().glob("*.pid")), trainer.pid):
        os.kill(pid, signal.SIGINT)
    assert "the checkpoint is saved" in trainer.communicate()[0] and trainer.returncode == 130


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (script("mappo") | {"workers": 2}, "each needs a lane"),
        (CARTPOLE | {"workers": 2, "num_envs": 4, "stepping": "native"}, "workers need `each`"),
    ],
)
def test_refusals(env, message):
    with pytest.raises(ConfigError, match=message):
        small_agent(env)
