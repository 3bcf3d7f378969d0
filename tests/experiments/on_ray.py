"""A sweep on a real cluster of two nodes. Pytest does not collect this file: on_ray.sh runs it without a network."""

import json
import os
import signal
import socket
import sys
from pathlib import Path
from subprocess import PIPE, Popen
from types import SimpleNamespace

import psutil
import pytest

import rlrun
from examples.ledger import game
from rlrun.experiments.results import config_of, summary_of
from tests.experiments.support import held, hold, wage_config, weights_alone, write_project
from tests.offline.logs import offline_config
from tests.support import (
    ROOT,
    has_ended,
    metrics_of,
    save_config,
    small_config,
    spawn_cli,
    start_cli,
    wait_until,
    weights_of,
)

# Prints the address and the second node's process id, and removes that node when a line comes.
TWO_NODES = """
import sys
from ray.cluster_utils import Cluster

quick_to_miss_a_node = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
cluster = Cluster(True, head_node_args={"include_dashboard": False, "_system_config": quick_to_miss_a_node})
second = cluster.add_node()
print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
if sys.stdin.readline():
    cluster.remove_node(second, allow_graceful=False)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def require_no_network():
    is_alone = [name for _, name in socket.if_nameindex()] == ["lo"]
    if not (is_alone and Path("~/ray_bootstrap_config.yaml").expanduser().exists()):
        pytest.exit("run this with `make test-ray`, which keeps Ray from the network", 2)


@pytest.fixture
def cluster(tmp_path):
    """Two nodes of one CPU each, for which the folder `home` is empty."""
    (tmp_path / "home").mkdir()
    hiding_home = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none home && exec "$@"', "sh"]
    command, environment = [*hiding_home, sys.executable, "-c", TWO_NODES], os.environ | {"PYTHONPATH": str(ROOT)}
    with Popen(command, cwd=tmp_path, env=environment, stdin=PIPE, stdout=PIPE, text=True) as process:
        address, pid = process.stdout.readline().split()
        yield SimpleNamespace(
            address=address,
            second_node=psutil.Process(int(pid)),
            remove_second_node=lambda: print(file=process.stdin, flush=True),
        )


def test_a_sweep_outlasts_ctrl_c_and_the_loss_of_a_node(cluster, tmp_path, monkeypatch):
    gate, home = tmp_path / "gate", tmp_path / "home"
    (home / "project").mkdir()
    monkeypatch.chdir(home / "project")
    config = small_config(write_project(gate), train__init_from="../donor")
    rlrun.train(config, {"train.init_from": None, "seed": 9}, "../donor")
    command = ("sweep", save_config(config), "--seeds", 3, "--ray", cluster.address, "--json")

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
    (doomed,) = (trial for trial in held(gate, sweep, 2) if cluster.second_node in trial.parents())
    cluster.remove_second_node()
    wait_until(lambda: has_ended(doomed))
    (gate / "hold").unlink()
    stdout, stderr = sweep.communicate()
    assert sweep.returncode == 0, stderr
    assert "died, so it runs again" in stderr

    (group,) = json.loads(stdout)["groups"]
    assert group["seeds"] == [0, 1, 2]
    assert all(metrics_of(run)[: len(rows) - 1] == rows[:-1] for run, rows in saved.items())
    for seed, run in enumerate(group["runs"]):
        assert weights_of(run) == weights_alone(config, {"seed": seed})
        assert (config_of(Path(run)).train.init_from, summary_of(Path(run))["run"]) == ("../donor", run)
    assert rlrun.resume(group["runs"][0], {"train.steps": 1100}).steps == 1100


def test_logged_episodes_reach_the_nodes_from_outside_the_working_directory(cluster, tmp_path, monkeypatch):
    (tmp_path / "home/project").mkdir()
    monkeypatch.chdir(tmp_path / "home/project")
    game.export("../my logs", 12, 0)
    config = offline_config(data__path="../my logs", eval__scorer="examples.ledger.score:choosing", train__steps=20)
    done = spawn_cli("sweep", save_config(config), "--seeds", 1, "--ray", cluster.address, "--json")
    (run,) = json.loads(done.stdout)["groups"][0]["runs"]
    assert weights_of(run) == weights_alone(config, {})
    assert rlrun.resume(run, {"train.steps": 25}).steps == 25


def test_tuning_prunes_on_the_nodes_and_compares_its_finalists_there(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "home")
    flags = ("--search", "env.kwargs.wage=uniform(2,9)", "--trials", 7, "--seeds", 1, "--out", "study", "--json")
    result = json.loads(spawn_cli("tune", save_config(wage_config()), *flags, "--ray", cluster.address).stdout)
    trials = json.loads(Path("study/study.json").read_text())["trials"]
    highest = max(trial["overrides"]["env.kwargs.wage"] for trial in trials)
    assert (result["best"], result["score"], result["baseline"]) == ({"env.kwargs.wage": highest}, highest, 1)
    pruned = [trial for trial in trials if trial["state"] == "pruned"]
    assert len(pruned) == result["pruned"] > 0 and result["failed"] == []
    assert all(metrics_of(f"study/trials/{trial['number']:03}")[-1]["step"] in (50, 100, 150) for trial in pruned)
    assert not list(Path("study").rglob("checkpoints"))
