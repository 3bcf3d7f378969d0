"""A sweep on a real cluster of two nodes. Pytest does not collect this file: on_ray.sh runs it, cut off."""

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import rlrun
from rlrun.experiments.runs import config_of, summary_of
from tests.experiments.support import held, hold, wait_until, weights_alone, write_project
from tests.support import ROOT, metrics_of, save_config, small_config, start_cli, weights_of

pytestmark = pytest.mark.ray
ADDRESS = "127.0.0.1:6379"
QUICK_TO_MISS_A_NODE = {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "0"}


@pytest.fixture(autouse=True)
def cut_off():
    is_alone = [name for _, name in socket.if_nameindex()] == ["lo"]
    if not (is_alone and Path("~/ray_bootstrap_config.yaml").expanduser().exists()):
        pytest.exit("run this with `make test-ray`, which keeps Ray from the network", 2)


@pytest.fixture
def start_node(tmp_path):
    """A node of one CPU, for which the folder `home` is empty."""
    nodes = []

    def start(*flags):
        log = tmp_path / f"node-{len(nodes)}.log"
        ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1", *flags]
        ray += ["--object-store-memory=100000000", f"--min-worker-port={20000 + 1000 * len(nodes)}"]
        hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none home && exec "$@"', "sh"]
        environment = os.environ | QUICK_TO_MISS_A_NODE | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}
        with log.open("w") as output:
            nodes.append(psutil.Popen([*hiding, *ray], cwd=tmp_path, env=environment, stdout=output, stderr=output))
        wait_until(lambda: "Ray runtime started" in log.read_text() or nodes[-1].poll() is not None)
        assert nodes[-1].poll() is None, log.read_text()
        return nodes[-1]

    yield start
    for node in nodes:
        remove(node)


def remove(node):
    with suppress(psutil.NoSuchProcess):
        for process in (node, *node.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_a_sweep_outlasts_ctrl_c_and_the_loss_of_a_node(start_node, tmp_path, monkeypatch):
    gate, home = tmp_path / "gate", tmp_path / "home"
    (home / "project").mkdir(parents=True)
    monkeypatch.chdir(home / "project")
    config = small_config(write_project(gate), train__init_from="../donor")
    rlrun.train(config, {"train.init_from": None, "seed": 9}, "../donor")
    command = ("sweep", save_config(config), "--seeds", 3, "--ray", ADDRESS, "--json")
    start_node("--head", "--port=6379", "--include-dashboard=false")
    second_node = start_node(f"--address={ADDRESS}")

    hold(gate)
    interrupted = start_cli(*command)
    held(gate, interrupted, 2)
    interrupted.send_signal(signal.SIGINT)
    stdout, stderr = interrupted.communicate()
    assert interrupted.returncode == 130, stderr
    saved = {run: metrics_of(run) for run in json.loads(stdout)["unfinished"] if Path(run).exists()}
    assert len(saved) == 2 and all(300 < rows[-1]["step"] < 1000 for rows in saved.values())

    hold(gate)
    sweep = start_cli(*command)
    assert sum(second_node in trial.parents() for trial in held(gate, sweep, 2)) == 1
    remove(second_node)
    (gate / "hold").unlink()
    stdout, stderr = sweep.communicate()
    assert sweep.returncode == 0, stderr
    assert "died, so it runs again" in stderr

    (group,) = json.loads(stdout)["groups"]
    assert group["seeds"] == [0, 1, 2]
    assert all(metrics_of(run)[: len(rows)] == rows for run, rows in saved.items())
    for seed, run in enumerate(group["runs"]):
        assert weights_of(run) == weights_alone(config, {"seed": seed})
        assert (config_of(Path(run)).train.init_from, summary_of(Path(run))["run"]) == ("../donor", run)
    assert rlrun.resume(group["runs"][0], {"train.steps": 1100}).steps == 1100
