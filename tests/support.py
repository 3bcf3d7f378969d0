"""Ways to build and drive rlrun's real parts."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from safetensors.numpy import load_file

from rlrun.config.resolve import resolve
from rlrun.config.source import Source
from rlrun.training import run

ROOT = Path(__file__).parent.parent
LAKE = {"id": "FrozenLake8x8-v1", "kwargs": {"is_slippery": False}}
CARTPOLE = {"id": "CartPole-v1"}
LEFT, DOWN, RIGHT, UP = range(4)


def game(name, **kwargs):
    return {"factory": f"tests.games:{name}", "kwargs": kwargs}


def small_config(env=CARTPOLE, base=None, **overrides):
    """Keyword `a__b` sets `a.b`."""
    base = base or {
        "device": "cpu",
        "env": env,
        "network": {"hidden": [16], "standardize": False, "initial_q": 0},
        "algorithm": {
            "gamma": 0.9,
            "n_step": 1,
            "batch_size": 16,
            "learning_starts": 100,
            "train_freq": 4,
            "target_sync_updates": 10,
            "lr": {"start": 3e-3, "end": 3e-4, "steps": 800},
            "epsilon": {"start": 1.0, "end": 0.1, "steps": 1000},
        },
        "replay": {"capacity": 600, "beta": {"steps": 1000}},
        "train": {"steps": 1000},
        "eval": {"every": 500, "episodes": 2},
        "log": {"every": 100},
    }
    return Source(base, {key.replace("__", "."): value for key, value in overrides.items()}).values


def parts_of(config):
    parts = run.build_parts(resolve(Source(config)), ExitStack(), print)
    parts.begin()
    return parts


def build_parts(env=CARTPOLE, **overrides):
    return parts_of(small_config(env, **overrides))


def advance(parts, ticks=1, actions=None):
    """Collect and store without learning. With `actions`, one tick for each."""
    for action in [None] * ticks if actions is None else actions:
        if action is None:
            parts.actor.collect(1, parts.episodes.ticks, parts.episodes.steps)
        else:
            parts.lanes.rollout.action[0] = action
            parts.lanes.step(0)
        parts.shaping.apply(1)
        parts.episodes.record(1)
        parts.replay.add(1)
        parts.actor.sights.carry_over(1)
    return parts


def drawn(replay, update=0, beta=1.0):
    batch = replay.empty_batch()
    replay.drawing_into(batch)(update, beta)
    return batch


def stored(parts):
    """The slots that start a transition, and the slots that follow them."""
    slots = np.flatnonzero(parts.replay.ring.starts)
    return slots, (slots + parts.replay.lanes) % len(parts.replay.ring.starts)


def weights_of(folder, name="last"):
    return {key: array.tobytes() for key, array in load_file(Path(folder, f"{name}.safetensors")).items()}


def metrics_of(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def save_config(config, name="config.yaml"):
    Path(name).write_text(json.dumps(config))
    return name


def start_cli(*arguments, env=None, python=()):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "120", "PYTHONUTF8": "1"} | (env or {})
    command = [sys.executable, *python, "-m", "rlrun", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8")


def run_cli(*arguments, status=0, **options):
    process = start_cli(*arguments, **options)
    stdout, stderr = process.communicate()
    assert process.returncode == status, stderr
    return subprocess.CompletedProcess(arguments, status, stdout, stderr)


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
