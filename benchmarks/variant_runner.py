"""Reads JSON jobs line by line, and prints each one's figures. One process serves them all, to save its start-up.

It runs as a script under any checkout of rlrun and in the rivals' environment, so it imports nothing from beside it.
"""

import json
import sys
import tempfile
import time
import warnings
from contextlib import redirect_stdout
from typing import Any


def run_rlrun(config: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    import rlrun
    from rlrun.records import Progress

    marks: list[tuple[float, float]] = []

    def mark(event: object) -> None:
        if isinstance(event, Progress):
            marks.append((time.perf_counter(), time.process_time()))

    with tempfile.TemporaryDirectory() as folder:
        result = rlrun.train(config, overrides, folder, listener=mark)
    (wall_start, cpu_start), (wall_end, cpu_end) = marks[0], marks[-1]
    return {
        "steps/s": result.steps / result.seconds,
        "updates/s": result.updates / result.seconds,
        "updates/s of learn": result.updates / result.timing["learn"],
        "cpu_share": (cpu_end - cpu_start) / (wall_end - wall_start),
        "backend": result.backend,
    }


def run_qr_dqn(seconds: float, seed: int, epsilon: float, learning_starts: int) -> dict[str, Any]:
    """Takes rlrun's defaults on CartPole, but for Double DQN, which it lacks and which costs rlrun one more pass."""
    import gymnasium as gym
    from sb3_contrib import QRDQN

    model = QRDQN(
        "MlpPolicy",
        gym.make("CartPole-v1", disable_env_checker=True),
        learning_rate=2e-3,
        buffer_size=100_000,
        learning_starts=learning_starts,
        batch_size=128,
        train_freq=4,
        n_steps=5,
        target_update_interval=400,
        exploration_initial_eps=epsilon,
        exploration_final_eps=epsilon,
        max_grad_norm=10,
        policy_kwargs={"net_arch": [64, 64], "n_quantiles": 32},
        seed=seed,
        device="cpu",
    )
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    model.learn(10**9, callback=lambda *_: time.perf_counter() - wall_start < seconds)
    wall = time.perf_counter() - wall_start
    return {"steps/s": model.num_timesteps / wall, "cpu_share": (time.process_time() - cpu_start) / wall}


def main() -> None:
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        job = json.loads(line)
        with redirect_stdout(sys.stderr):
            figures = run_rlrun(**job) if "config" in job else run_qr_dqn(**job)
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
