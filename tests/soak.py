"""Kills `rlrun train` and `rlrun resume` at random moments. Each run must end as an unbroken one does."""

import argparse
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

from examples.ledger import game
from tests.offline.logs import offline_config
from tests.support import metrics_of, run_cli, save_config, small_config, start_cli, weights_of

OFTEN = {"checkpoint__every": 0, "log__every": 500}
KINDS = {
    "single agent": small_config(train__steps=30_000, eval__every=3000, **OFTEN),
    "prioritized": small_config(
        {"id": "Taxi-v4", "num_envs": 3}, replay__prioritized=True, algorithm__n_step=3, train__steps=30_000, **OFTEN
    ),
    "team": small_config(
        {"factory": "examples.dragon:Dragon", "api": "mappo", "num_envs": 2},
        network={"mixer": "qmix", "last_action": True, "standardize": True},
        train__steps=2400,
        **OFTEN,
    ),
    "offline": offline_config(data__validation=0.2, replay__prioritized=True, train__steps=1200, **OFTEN),
}
MOMENTS = ("training", "saving", "training", "saving", "starting")


def is_saving():
    return any(Path("run/checkpoints").glob(".partial-*"))


def kill_at(moment, process, chance):
    """Returns whether the process was still there to be killed."""
    if moment == "starting":
        time.sleep(chance.uniform(0, 3))
    else:
        next((line for line in process.stderr if " learner on " in line), None)
        time.sleep(chance.uniform(0, 0.8))
    while moment == "saving" and process.poll() is None and not is_saving():
        time.sleep(0.0002)
    process.kill()
    stderr = process.communicate()[1]
    assert process.returncode in (0, -signal.SIGKILL) and "warning" not in stderr.replace("warning: the pred", ""), (
        stderr
    )
    return process.returncode != 0


def outcome(run):
    """Wall-clock figures aside, the logs too are those of an unbroken run."""
    rows = [(row["step"], row["updates"], row.get("loss"), row.get("eval_return")) for row in metrics_of(run)]
    return weights_of(run), weights_of(run, "best"), Path(run, "episodes.csv").read_text(), rows


def soak(kind, kills, seed):
    """In the working directory. Returns the counts of what happened."""
    chance, counts, config = random.Random(f"{kind} {seed}"), Counter(), save_config(KINDS[kind], "soak.yaml")
    game.export("Data", 30, 0)
    run_cli("train", config, "--out", "unbroken")
    while counts["kills"] < kills or Path("run").exists():
        command = ("resume", "run") if Path("run/config.yaml").exists() else ("train", config, "--out", "run")
        if counts["kills"] == kills:
            run_cli(*command)
        elif kill_at(MOMENTS[counts["kills"] % len(MOMENTS)], start_cli(*command), chance):
            counts.update({"kills": 1, "kills that left half a checkpoint": is_saving()})
            continue
        assert outcome("run") == outcome("unbroken"), f"{kind}, seed {seed}: the run differs from an unbroken one"
        counts["runs with an unbroken one's weights"] += 1
        shutil.rmtree("run")
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="over all kinds")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    for name in KINDS:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            print(f"{name}: {dict(soak(name, -(-flags.kills // len(KINDS)), flags.seed))}", flush=True)
