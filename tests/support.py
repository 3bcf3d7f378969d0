"""Small configs, ways to read a run folder, and the real CLI."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from safetensors.numpy import load_file

import rlrun
from rlrun.cli.app import app
from rlrun.config.schema import Config
from rlrun.config.settings import Settings

ROOT = Path(__file__).parent.parent
LAKE = {"id": "FrozenLake8x8-v1", "kwargs": {"is_slippery": False}}
CARTPOLE = {"id": "CartPole-v1"}
# These overrides give `small_config` the agent that the defaults build.
DEFAULT_AGENT = {
    key.replace(".", "__"): attrgetter(key)(Config())
    for key in (
        *("network.standardize", "network.layer_norm", "network.dueling", "algorithm.gamma", "algorithm.loss"),
        *("algorithm.epsilon_repeat", "algorithm.reward_scale", "algorithm.target_sync_updates"),
        "algorithm.weight_decay",
    )
} | {"algorithm__lr": {"start": Config().algorithm.lr.start, "end": Config().algorithm.lr.end}}
LEFT, DOWN, RIGHT, UP = range(4)


def slow(*values):
    """Marks one case of a parametrized test as slow."""
    return pytest.param(*values, marks=pytest.mark.slow)


def game(name, **kwargs):
    return {"factory": f"tests.games:{name}", "kwargs": kwargs}


def small_config(env=CARTPOLE, base=None, **overrides):
    """Plain DQN, whose values can be worked by hand. Keyword `a__b` sets `a.b`."""
    base = base or {
        "device": "cpu",
        "env": {"num_envs": 1} | env if env.get("api") in ("pettingzoo", "gymnasium-team") else env,
        "network": {"hidden": [16], "standardize": False, "layer_norm": False, "dueling": False, "initial_q": 0}
        | {"mixer": "none"},
        "algorithm": {
            "gamma": 0.9,
            "n_step": 1,
            "batch_size": 16,
            "learning_starts": 100,
            "train_freq": 4,
            "target_sync_updates": 10,
            "lr": {"start": 3e-3, "end": 3e-4, "steps": 800},
            "epsilon": {"start": 1.0, "end": 0.1, "steps": 1000},
            "epsilon_repeat": 1,
            "reward_scale": 1,
            "loss": "huber",
            "munchausen": False,
            "weight_decay": 0,
        },
        "replay": {"capacity": 600, "beta": {"steps": 1000}},
        "train": {"steps": 1000},
        "eval": {"every": 500, "episodes": 2},
        "log": {"every": 100},
    }
    return Settings(base, {key.replace("__", "."): value for key, value in overrides.items()}).values


def pqn_config(env=CARTPOLE, **overrides):
    """`small_config` as PQN, with rounds of 15 steps in 3 lanes."""
    config = small_config(env, env__num_envs=3, replay__rollout_steps=5, algorithm__td_lambda=0.5, algorithm__epochs=2)
    for name in ("n_step", "learning_starts", "train_freq", "target_sync_updates"):
        del config["algorithm"][name]
    del config["replay"]["capacity"]
    return small_config(base=config, **{"algorithm__batch_size": 4} | overrides)


def weights_of(folder, name="last"):
    return {key: array.tobytes() for key, array in load_file(Path(folder, f"{name}.safetensors")).items()}


def assert_resume_is_exact(config):
    rlrun.train(config, {"train.steps": 300}, out="whole")
    rlrun.train(config, {"train.steps": 162}, out="parts")
    rlrun.resume("parts", {"train.steps": 300})
    assert weights_of("parts") == weights_of("whole")


def metrics_of(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def episodes_of(run):
    with Path(run, "episodes.csv").open() as file:
        return [{name: float(cell) if cell else None for name, cell in row.items()} for row in csv.DictReader(file)]


def save_config(config, name="config.yaml"):
    Path(name).write_text(json.dumps(config))
    return name


def start_cli(*arguments, env=None, python=(), encoding="utf-8"):
    """Starts a command in a process of its own. `python` holds flags for the interpreter."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path, "COLUMNS": "120", "PYTHONUTF8": "1"} | (env or {})
    command = [sys.executable, *python, "-m", "rlrun", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding=encoding)


def spawn_cli(*arguments, status=0, **options):
    """Runs a command in a process of its own, which costs seconds: for signals, pipes, encodings and imports."""
    process = start_cli(*arguments, **options)
    stdout, stderr = process.communicate()
    assert process.returncode == status, stderr
    return subprocess.CompletedProcess(arguments, status, stdout, stderr)


def run_cli(*arguments, status=0, env=None):
    """Runs a command in this process. One that a signal is to end gets a process of its own."""
    if not 0 <= status <= 128:
        return spawn_cli(*arguments, status=status, env=env)
    with (
        patch.dict(os.environ, {"COLUMNS": "120"} | (env or {})),
        _capturing("stdout", 1) as stdout,
        _capturing("stderr", 2) as stderr,
        _printing_warnings(),
        pytest.raises(SystemExit) as ended,
    ):
        app(list(map(str, arguments)), prog_name="rlrun")
    assert ended.value.code == status, stderr[0]
    return subprocess.CompletedProcess(arguments, status, stdout[0], stderr[0])


@contextmanager
def _capturing(name, descriptor):
    """Yields a list that afterwards holds what was written to the stream, also by C code and by child processes."""
    captured = []
    original = os.dup(descriptor)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
        os.dup2(file.fileno(), descriptor)
        try:
            with open(descriptor, "w", encoding="utf-8", closefd=False) as stream, patch.object(sys, name, stream):
                yield captured
        finally:
            os.dup2(original, descriptor)
            os.close(original)
        file.seek(0)
        captured.append(file.read())


@contextmanager
def _printing_warnings():
    """Sends warnings to stderr, as Python does where pytest does not record them."""

    def show(message, category, filename, lineno, file=None, line=None):
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno, line))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.showwarning = show
        yield


def wait_until(is_so, seconds=300):
    deadline = time.monotonic() + seconds
    while not is_so():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def has_ended(process_or_id):
    try:
        return psutil.Process(getattr(process_or_id, "pid", process_or_id)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
