"""Ends `rlrun train` and `rlrun resume` in many ways at random moments. Each run must end as an unbroken one does."""

import argparse
import itertools
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

import gymnasium as gym

from examples.ledger import game
from examples.ledger.score import mean_return
from tests.offline.logs import offline_config
from tests.support import metrics_of, save_config, small_config, spawn_cli, start_cli, weights_of


def troubled(role):
    return {"wrappers": [{"type": "tests.soak:with_trouble", "kwargs": {"role": role}}]}


OFTEN = {"checkpoint__every": 0, "log__every": 500}
LIVE = OFTEN | {"eval__env": troubled("evaluation")}
KINDS = {
    "single agent": small_config(
        {"id": "CartPole-v1", **troubled("training")}, train__steps=30_000, eval__every=3000, **LIVE
    ),
    "prioritized": small_config(
        {"id": "Taxi-v4", "num_envs": 3, **troubled("training")},
        replay__prioritized=True,
        algorithm__n_step=3,
        train__steps=30_000,
        eval__every=3000,
        **LIVE,
    ),
    "team": small_config(
        {
            "factory": "examples.dragon:Dragon",
            "api": "mappo",
            "num_envs": 2,
            "team_reward": "mean",
            **troubled("training"),
        },
        network={"mixer": "qmix", "last_action": True, "standardize": True},
        train__steps=9000,
        **LIVE,
    ),
    "offline": offline_config(
        data__validation=0.2,
        replay__prioritized=True,
        train__steps=4000,
        eval={"every": 200, "scorer": "tests.soak:troubled_scorer"},
        **OFTEN,
    ),
}
# Each ending, with the exit status that it gives.
ENDINGS = {
    "SIGKILL in training": -signal.SIGKILL,
    "SIGHUP": 128 + signal.SIGHUP,
    "SIGKILL in saving": -signal.SIGKILL,
    "closed pipe": 1,
    "exception": 1,
    "signal in evaluation": 128 + signal.SIGTERM,
    "SIGKILL in starting": -signal.SIGKILL,
}


def trouble(role, calls):
    """Runs in the trainer's process at each step of an environment. `calls` counts those steps."""
    ending, _, at = os.environ.get("SOAK_ENDING", "").partition("@")
    if ending == "closed pipe" and calls % 50 == 0:
        print("a step", flush=True)
    if at == str(calls) and (ending, role) == ("exception", "training"):
        raise ZeroDivisionError("the simulator broke")
    if at == str(calls) and (ending, role) == ("signal in evaluation", "evaluation"):
        os.kill(os.getpid(), signal.SIGTERM)


def with_trouble(env, role):
    step, calls = env.step, itertools.count(1)
    env = gym.Wrapper(env) if isinstance(env, gym.Env) else env
    env.step = lambda action: trouble(role, next(calls)) or step(action)
    return env


_scorer_calls = itertools.count(1)


def troubled_scorer(policy):
    """A run from logs has no environment, so its scorer stands in for one."""
    for calls in itertools.islice(_scorer_calls, 200):
        for role in ("training", "evaluation"):
            trouble(role, calls)
    return mean_return(policy, 2, 0)


def is_saving():
    return any(Path("run/checkpoints").glob(".partial-*"))


def end(command, ending, chance):
    """Returns whether the ending came before the run had finished."""
    at = chance.randrange(1, 1500 if ending == "exception" else 150)
    process = start_cli(*command, env={"SOAK_ENDING": f"{ending}@{at}"})
    if ending == "SIGKILL in starting":
        time.sleep(chance.uniform(0, 3))
    else:
        next((line for line in process.stderr if " learner on " in line), None)
        time.sleep(chance.uniform(0, 0.3))
    while ending == "SIGKILL in saving" and process.poll() is None and not is_saving():
        time.sleep(0.0002)
    if ending == "closed pipe":
        process.stdout.close()
    elif ending.startswith("SIG"):
        process.send_signal(getattr(signal, ending.split()[0]))
    stderr = process.stderr.read()
    # A signal that comes while Python shuts down ends it in the default way.
    is_late = ending == "SIGHUP" and process.wait() == -signal.SIGHUP
    assert is_late or process.wait() in (0, ENDINGS[ending]), stderr
    assert "warning" not in stderr.replace("warning: the pred", ""), stderr
    return process.returncode == ENDINGS[ending] and "cannot write to stdout" not in stderr


def outcome(run):
    """Wall-clock figures aside, the logs too are those of an unbroken run."""
    rows = [{key: value for key, value in row.items() if key != "seconds"} for row in metrics_of(run)]
    return weights_of(run), weights_of(run, "best"), Path(run, "episodes.csv").read_text(), rows


def soak(kind, endings, seed):
    """Works in the working directory, and returns the counts of what happened."""
    chance, counts, config = random.Random(f"{kind} {seed}"), Counter(), save_config(KINDS[kind], "soak.yaml")
    game.export("Data", 30, 0)
    spawn_cli("train", config, "--out", "unbroken")
    waiting = list(endings)
    while waiting or Path("run").exists():
        command = ("resume", "run") if Path("run/config.yaml").exists() else ("train", config, "--out", "run")
        if not waiting:
            spawn_cli(*command)
        elif end(command, waiting[0], chance):
            counts.update({waiting.pop(0): 1, "endings that left half a checkpoint": is_saving()})
            continue
        assert outcome("run") == outcome("unbroken"), f"{kind}, seed {seed}: the run differs from an unbroken one"
        counts["runs that matched an unbroken one"] += 1
        shutil.rmtree("run")
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--endings", "--kills", type=int, default=200, help="over all kinds")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    for name in KINDS:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            planned = itertools.islice(itertools.cycle(ENDINGS), -(-flags.endings // len(KINDS)))
            print(f"{name}: {dict(soak(name, planned, flags.seed))}", flush=True)
