"""Ways to build a real agent, drive the real loop, and run the real CLI."""

import csv
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import numpy as np
import psutil
from safetensors.numpy import load_file

from rlrun.config.schema import Config, TrainConfig
from rlrun.config.source import Source
from rlrun.records import ActionRequest
from rlrun.stopping import StopRequest
from rlrun.training import builder
from rlrun.training.hooks.base import Hook, Hooks, RunView
from rlrun.training.limits import Limits
from rlrun.training.loop import run_loop
from rlrun.training.schedule import UpdateSchedule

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


def game(name, **kwargs):
    return {"factory": f"tests.games:{name}", "kwargs": kwargs}


def small_config(env=CARTPOLE, base=None, **overrides):
    """Plain DQN, whose values can be worked by hand. Keyword `a__b` sets `a.b`."""
    base = base or {
        "device": "cpu",
        "env": env,
        "network": {"hidden": [16], "standardize": False, "layer_norm": False, "dueling": False, "initial_q": 0},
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
            "weight_decay": 0,
        },
        "replay": {"capacity": 600, "beta": {"steps": 1000}},
        "train": {"steps": 1000},
        "eval": {"every": 500, "episodes": 2},
        "log": {"every": 100},
    }
    return Source(base, {key.replace("__", "."): value for key, value in overrides.items()}).values


def agent_of(config):
    agent = builder.build_agent(Source(config), ExitStack(), print)
    agent.begin()
    return agent


def small_agent(env=CARTPOLE, **overrides):
    return agent_of(small_config(env, **overrides))


class TimeStepLimit(Limits):
    def __init__(self, counters, time_steps):
        super().__init__(TrainConfig(steps=None), counters, StopRequest())
        self.counters, self.last = counters, counters.time_steps + time_steps

    def reached(self):
        return "steps" if self.counters.time_steps >= self.last else None


class EveryStep(Hook):
    """Ends each rollout after one time step, so that a test finds that step in the rollout's row 0."""

    every_steps = 1


class NoUpdates(UpdateSchedule):
    def updates_due(self):
        return 0


def advance(agent, time_steps=1, actions=None, learns=False):
    """Runs the real loop, by default without updates. With `actions`, it takes one time step for each of them."""
    actor, script = agent.source.actor, iter([] if actions is None else actions)
    usual = actor.exploration, actor.select_actions
    if actions is not None:
        time_steps, actor.exploration = len(actions), replace(actor.exploration, epsilon=0.0)
        actor.select_actions = lambda request: np.copyto(request.action, next(script))
    driven = agent if learns else replace(agent, schedule=NoUpdates(agent.config, agent.counters))
    view = RunView(driven, TimeStepLimit(agent.counters, time_steps), None, print, {"every step": EveryStep()})
    run_loop(view, Hooks(view, None))
    actor.exploration, actor.select_actions = usual
    return agent


def greedy_actions(make_selector, agent):
    """Gives what a selector chooses for the agent's current inputs, with -1 for lane 3 if there is one."""
    rollout = agent.source.envs.rollout
    action, legal = np.full_like(rollout.action[0], -1), None if rollout.legal is None else rollout.legal[0]
    is_greedy = np.ones(action.shape, bool)
    is_greedy[3:4] = False
    request = ActionRequest(agent.source.actor.inputs[0], legal, None, is_greedy, action)
    make_selector(request)(request)
    return action.ravel().tolist()


def stored(agent):
    """The slots that start a transition, and the slots that follow them."""
    slots = np.flatnonzero(agent.source.replay.ring.starts)
    return slots, (slots + agent.source.replay.lanes) % len(agent.source.replay.ring.starts)


def weights_of(folder, name="last"):
    return {key: array.tobytes() for key, array in load_file(Path(folder, f"{name}.safetensors")).items()}


def metrics_of(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def episodes_of(run):
    with Path(run, "episodes.csv").open() as file:
        return [{name: float(cell) if cell else None for name, cell in row.items()} for row in csv.DictReader(file)]


def save_config(config, name="config.yaml"):
    Path(name).write_text(json.dumps(config))
    return name


def start_cli(*arguments, env=None, python=(), encoding="utf-8"):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "120", "PYTHONUTF8": "1"} | (env or {})
    command = [sys.executable, *python, "-m", "rlrun", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding=encoding)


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
