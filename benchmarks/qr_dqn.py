"""Prints the steps a second of sb3-contrib's QR-DQN on CartPole. Takes seconds and a seed, in the rivals' environment.

It has the settings of `variants.py`, but for Double DQN, which it lacks and which costs rlrun one more pass.
"""

import sys
import time

import gymnasium as gym
from sb3_contrib import QRDQN

from benchmarks.workloads import EPSILON, WARM_UP_STEPS


def steps_a_second(seconds: float, seed: int) -> float:
    model = QRDQN(
        "MlpPolicy",
        gym.make("CartPole-v1", disable_env_checker=True),
        learning_rate=2e-3,
        buffer_size=100_000,
        learning_starts=WARM_UP_STEPS,
        batch_size=128,
        train_freq=4,
        n_steps=5,
        target_update_interval=400,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        max_grad_norm=10,
        policy_kwargs={"net_arch": [64, 64], "n_quantiles": 32},
        seed=seed,
        device="cpu",
    )
    started = time.perf_counter()
    model.learn(10**9, callback=lambda *_: time.perf_counter() - started < seconds)
    return model.num_timesteps / (time.perf_counter() - started)


if __name__ == "__main__":
    print(steps_a_second(float(sys.argv[1]), int(sys.argv[2])))
