"""One run's workers on a real cluster of two nodes. Pytest does not collect this file: on_ray.sh runs it."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import pytest

import rlrun
from rlrun import ConfigError, RunError
from tests.experiments.on_ray import cluster, require_no_network  # noqa: F401
from tests.experiments.support import held, hold, write_project
from tests.support import has_ended, metrics_of, save_config, small_config, start_cli, wait_until, weights_of
from tests.teams.games import team


@pytest.fixture
def nodes(cluster, tmp_path, monkeypatch):  # noqa: F811
    """The cluster, and a working directory that its nodes cannot see."""
    (tmp_path / "home/project").mkdir()
    monkeypatch.chdir(tmp_path / "home/project")
    return cluster


class Meeting(gym.Wrapper):
    """Its 200th step waits until two processes have begun theirs, so it would never end if workers took turns.

    The earlier steps do not wait, since rlrun plays a few in one copy alone when it inspects the environment.
    """

    def __init__(self, env, folder):
        super().__init__(env)
        self.folder = Path(folder)
        self.steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 200:
            (self.folder / f"met-{os.getpid()}").touch()
            wait_until(lambda: len(list(self.folder.glob("met-*"))) > 1)
        return self.env.step(action)


def test_a_run_outlasts_ctrl_c_and_the_loss_of_a_node(nodes, tmp_path):
    gate = tmp_path / "gate"
    env = write_project(gate) | {"num_envs": 2, "workers": 2, "worker_timeout": 300}
    meeting = {"type": "tests.experiments.workers_on_ray:Meeting", "kwargs": {"folder": str(gate)}}
    env["wrappers"] = [meeting, "tests.envs.curriculum:Drifting"]
    config = small_config(env, train__steps=1600, train__overlap=True, eval__num_envs=2, eval__every=400)
    config["train"]["callbacks"], config["log"]["info"] = [{"type": "tests.envs.curriculum:MoreDrift"}], ["drift"]

    hold(gate)
    interrupted = start_cli("train", save_config(config), f"env.ray={nodes.address}", "--out", "runs/broken")
    workers = held(gate, interrupted, 2)
    interrupted.send_signal(signal.SIGINT)
    stdout, stderr = interrupted.communicate()
    assert interrupted.returncode == 130 and "the checkpoint is saved" in stdout, stderr
    assert "the workers run on 2 nodes" in stderr and all(map(has_ended, workers))

    hold(gate)
    resumed = start_cli("resume", "runs/broken")
    workers = held(gate, resumed, 2)
    actors = [worker.parent() for worker in workers]
    (doomed,) = (worker for worker in workers if nodes.second_node in worker.parents())
    nodes.remove_second_node()
    wait_until(lambda: has_ended(doomed))
    (gate / "hold").unlink()
    _, stderr = resumed.communicate()
    assert resumed.returncode == 0, stderr
    assert " ".join(stderr.split()).count("it is built again") == 2  # in training, and in evaluation
    wait_until(lambda: all(map(has_ended, actors)))

    rlrun.train(config, {"env.workers": 0}, "runs/whole")
    assert weights_of("runs/broken") == weights_of("runs/whole")
    assert Path("runs/broken/episodes.csv").read_text() == Path("runs/whole/episodes.csv").read_text()
    broken, whole = ([row.get("eval_return") for row in metrics_of(run)] for run in ("runs/broken", "runs/whole"))
    assert broken == whole and metrics_of("runs/broken")[-1]["drift"] > 10


def test_too_few_cpus_and_a_hanging_environment_end_a_run_clearly(nodes):
    env = team("Troubled", "gymnasium", fault="hang", at=75) | {"num_envs": 3, "ray": nodes.address}
    config = small_config(env, env__worker_timeout=10, eval__episodes=0)
    with pytest.raises(ConfigError, match="which makes 3, and the Ray cluster has 2 free out of 2"):
        rlrun.train(config, {"env.workers": 3, "env.worker_timeout": 1}, "runs/none", listener=print)
    assert not Path("runs/none").exists()

    with pytest.raises(RunError, match="the worker of lanes 0 to 2 gave no answer for 10 s") as caught:
        rlrun.train(config, {"env.workers": 1}, "runs/hung")
    assert "in go_wrong" in str(caught.value.__cause__) and "step 222 is saved" in caught.value.__notes__[-1]
