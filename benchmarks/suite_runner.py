"""Trains one trainer's defaults on one task of the suite, and prints the figures as JSON: TRAINER TASK SEED."""

import json
import sys
import tempfile
import time
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym

from benchmarks.suite_tasks import TASKS, SuiteTask

EPISODES = 100
LONGEST_EPISODE = 1000  # of an evaluation, where a task has no limit of its own


def run_rlrun(task: SuiteTask, seed: int) -> dict[str, Any]:
    import rlrun
    import rlrun.training.run  # Imports are not timed.

    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        config = {"seed": seed, "device": "cpu", "env": task.env, "train": {"steps": task.steps}}
        result = rlrun.train(config, out=folder, listener=lambda event: None)
        seconds = time.process_time() - started
        evaluation = rlrun.evaluate(folder, episodes=EPISODES)
    score = evaluation.value()
    return {"score": score, "seconds": seconds, "diagnosis": [finding.code for finding in result.diagnosis]}


def make_for_sb3(env: dict[str, Any]) -> gym.Env[Any, Any]:
    if "factory" in env:
        made: gym.Env[Any, Any] = resolve_name(env["factory"])(**env["kwargs"])
        return made
    if env["id"].startswith("MiniGrid"):  # Its mission is text, which Stable-Baselines3 refuses.
        return gym.wrappers.FlattenObservation(resolve_name("minigrid.wrappers:ImgObsWrapper")(gym.make(env["id"])))
    if env["id"].startswith("MinAtar"):
        resolve_name("minatar.gym:register_envs")()
    return gym.make(env["id"])


def run_sb3(task: SuiteTask, seed: int) -> dict[str, Any]:
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    env = make_for_sb3(task.env)
    if not isinstance(env.action_space, gym.spaces.Discrete):
        return {"score": None, "seconds": None}
    started = time.process_time()
    model = DQN("MlpPolicy", env, seed=seed, device="cpu").learn(task.steps)
    seconds = time.process_time() - started
    env.reset(seed=10_000 + seed)
    score, _ = evaluate_policy(model, gym.wrappers.TimeLimit(env, LONGEST_EPISODE), EPISODES, warn=False)
    return {"score": float(score), "seconds": seconds}


def main() -> None:
    trainer, name, seed = sys.argv[1:]
    figures = {"rlrun": run_rlrun, "sb3": run_sb3}[trainer](TASKS[name], int(seed))
    score = figures["score"] and figures["score"] / TASKS[name].reward_factor
    print(json.dumps({"trainer": trainer, "task": name, "seed": int(seed), **figures, "score": score}))


if __name__ == "__main__":
    main()
