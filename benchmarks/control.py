"""The defaults on continuous actions and sets, beside Stable-Baselines3's SAC and PPO with the same CPU seconds."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any, NamedTuple

from benchmarks.harness import print_table

EPISODES = 100
RIVALS = ("SAC", "PPO")


class ControlTask(NamedTuple):
    env: str
    steps: int
    goal: str
    episodes: int = EPISODES
    settings: dict[str, Any] | None = None
    larger: dict[str, Any] | None = None
    """The `env.kwargs` of a second evaluation."""

    @property
    def is_stock(self) -> bool:
        return ":" not in self.env


TASKS = {
    "Pendulum": ControlTask("Pendulum-v1", 30_000, "-170"),
    "MountainCarContinuous": ControlTask("MountainCarContinuous-v0", 50_000, "90"),
    "LunarLanderContinuous": ControlTask("LunarLanderContinuous-v3", 300_000, "250"),
    "BipedalWalker": ControlTask("BipedalWalker-v3", 500_000, "280", 30),
    "Hopper": ControlTask("Hopper-v5", 500_000, "2,400", 30),
    "HalfCheetah": ControlTask("HalfCheetah-v5", 1_000_000, "6,500", 30),
    "Aim": ControlTask("examples.golf:Aim", 40_000, "-0.03", 1000),
    "Golf": ControlTask("examples.golf:Golf", 40_000, "0.9", 1000),
    "Knapsack": ControlTask(
        "examples.knapsack:Knapsack",
        200_000,
        "0.985; 0.985",
        500,
        {"network.picks_from": "items", "log.info": ["share"]},
        {"size": 40},
    ),
    "Dodge": ControlTask("examples.dodge:Dodge", 100_000, "9.8; 9.5", 500, larger={"most": 24}),
}


def run_rlrun(task: ControlTask, seed: int) -> dict[str, Any]:
    import rlrun
    import rlrun.training.run  # Imports are not timed.

    env = {"id" if task.is_stock else "factory": task.env}
    config = {"seed": seed, "device": "cpu", "env": env, "train": {"steps": task.steps}}
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        rlrun.train(config, task.settings, folder, listener=lambda event: None)
        seconds = time.process_time() - started
        sizes = [{}, {"env.kwargs": task.larger}] if task.larger else [{}]
        results = [rlrun.evaluate(folder, size, episodes=task.episodes) for size in sizes]
    return {"scores": [one.info["share"] if one.info else one.mean_return for one in results], "seconds": seconds}


def run_rival(name: str, task: ControlTask, seed: int, seconds: float) -> dict[str, Any]:
    """It has its own defaults, and is scored by its last weights, without its exploration."""
    import gymnasium as gym
    import stable_baselines3
    import torch
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    env = gym.make(task.env)
    model = getattr(stable_baselines3, name)("MlpPolicy", env, seed=seed, device="cpu")
    deadline = time.process_time() + seconds
    model.learn(10**9, callback=lambda *_: time.process_time() < deadline)
    env.reset(seed=10_000 + seed)
    score, _ = evaluate_policy(model, env, min(task.episodes, 20), warn=False)
    return {"scores": [float(score)], "steps": model.num_timesteps}


def in_own_process(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.control", "--run", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout.splitlines()[-1])


def row(name: str, flags: argparse.Namespace, pool: ThreadPoolExecutor) -> tuple[str, ...]:
    task = TASKS[name]
    ours = list(pool.map(lambda seed: in_own_process("rlrun", name, seed, 0), range(flags.seeds)))
    seconds = median(run["seconds"] for run in ours)
    sizes = list(zip(*(run["scores"] for run in ours), strict=True))
    medians = "; ".join(f"{median(scores):.4g}" for scores in sizes)
    each = "; ".join(", ".join(f"{score:.4g}" for score in scores) for scores in sizes)
    theirs = ["", ""]
    if task.is_stock and not flags.alone:
        runs = pool.map(lambda rival: in_own_process(rival, name, 0, seconds), RIVALS)
        theirs = [f"{run['scores'][0]:.4g} in {run['steps']:,}" for run in runs]
    return name, f"{task.steps:,}", task.goal, medians, each, f"{seconds:.0f}", *theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--alone", action="store_true", help="leave Stable-Baselines3 out")
    parser.add_argument("--run", nargs=4, metavar=("TRAINER", "NAME", "SEED", "SECONDS"), help="one run, as JSON")
    flags = parser.parse_args()
    if flags.run:
        trainer, name, seed, seconds = flags.run
        arguments = (TASKS[name], int(seed))
        figures = run_rlrun(*arguments) if trainer == "rlrun" else run_rival(trainer, *arguments, float(seconds))
        print(json.dumps({"trainer": trainer, "task": name, "seed": int(seed), **figures}))
        return
    header = ("task", "steps", "goal", "median", "each seed, from 0", "seconds", *(f"{one}; steps" for one in RIVALS))
    with ThreadPoolExecutor(flags.jobs) as pool:
        print_table("Continuous actions and sets", header, (row(name, flags, pool) for name in flags.names or TASKS))


if __name__ == "__main__":
    main()
