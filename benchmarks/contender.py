"""One trainer on one workload, in a process of its own. Takes a JSON job, and prints its figures as JSON."""

import json
import resource
import sys
import tempfile
import time
from typing import Any

from benchmarks.workloads import EPSILON, GAMMA, GRAD_CLIP, LR, TD_LAMBDA, WARM_UP_STEPS, Workload

Figures = dict[str, Any]


def run_rlrun(work: Workload, seed: int, device: str, trainer: str) -> Figures:
    import psutil

    import rlrun
    from rlrun.records import Event, Progress

    if trainer == "eager":
        from rlrun.learners import build

        build.Graphed = lambda work, *_, **__: work
    api = "atari" if work.is_atari else "gymnasium"
    config = {
        "seed": seed,
        "device": device,
        "backend": "fused" if trainer in ("fused", "bfloat16") else "torch",
        "env": {"id": work.env, "num_envs": work.lanes, "stepping": work.stepping, "api": api},
        "network": {"hidden": work.hidden, "initial_q": 0, "standardize": False, "layer_norm": False, "dueling": False},
        "algorithm": {
            "double": False,
            "gamma": GAMMA,
            "n_step": 1,
            "lr": LR,
            "epsilon": EPSILON,
            "epsilon_repeat": 1,
            "reward_scale": 1,
            "weight_decay": 0,
            "batch_size": work.batch,
            "learning_starts": WARM_UP_STEPS,
            "train_freq": work.per_steps,
            "gradient_steps": work.updates,
            "target_sync_updates": work.sync_updates,
            "loss": "huber",
            "grad_clip": GRAD_CLIP,
        },
        "replay": {"capacity": work.capacity, "prioritized": work.prioritized},
        "train": {"steps": work.steps},
        "eval": {"episodes": 0},
    }
    if work.is_atari:
        config["network"]["image_size"] = 84
        config["train"]["conv_dtype"] = "bfloat16" if trainer == "bfloat16" else "float32"
    if work.stepping == "compiled":
        config["env"] = {"factory": "examples.cart_pole:CartPole", "num_envs": work.lanes, "max_episode_steps": 500}
    if work.rollout_steps:
        config["network"]["layer_norm"] = True
        config["replay"] = {"rollout_steps": work.rollout_steps}
        config["algorithm"] |= {"epochs": work.updates, "td_lambda": TD_LAMBDA, "learning_starts": 0, "loss": "mse"}
        for key in ("n_step", "train_freq", "gradient_steps", "target_sync_updates"):
            del config["algorithm"][key]
    marks: list[tuple[float, int, int]] = []

    def mark(event: Event) -> None:
        if isinstance(event, Progress):
            marks.append((time.time(), event.steps, psutil.Process().memory_info().rss))

    with tempfile.TemporaryDirectory() as folder:
        result = rlrun.train(config, out=folder, listener=mark)
    once_full = [resident / 1e6 for _, steps, resident in marks if work.capacity <= steps < work.steps]
    return {
        "steps": result.steps,
        "updates": result.updates,
        "seconds": result.seconds,
        "timing": result.timing,
        "ready_at": marks[0][0],
        "growth_mb": once_full[-1] - once_full[0] if once_full else None,
    }


def run_rival(work: Workload, seed: int, device: str, trainer: str) -> Figures:
    import gymnasium as gym
    import torch

    torch.set_num_threads(1)
    env = sb3_atari(work.env, seed) if work.is_atari else gym.make(work.env, disable_env_checker=True)
    if trainer == "sb3":
        from stable_baselines3 import DQN
    else:
        from sbx import DQN

        give_sbx_the_same_network(work.hidden, getattr(env.observation_space, "n", None))
    model = DQN(
        "CnnPolicy" if work.is_atari else "MlpPolicy",
        env,
        learning_rate=LR,
        gamma=GAMMA,
        buffer_size=work.capacity,
        learning_starts=WARM_UP_STEPS,
        batch_size=work.batch,
        train_freq=work.per_steps,
        gradient_steps=work.updates,
        target_update_interval=work.sync_updates * work.per_steps // work.updates,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        # The classic network's 512 units are part of SB3's torso.
        policy_kwargs={"net_arch": [] if work.is_atari else list(work.hidden)},
        seed=seed,
        device=device,
    )
    # Untimed: the first updates and greedy actions compile, or load what they need.
    model.learn(WARM_UP_STEPS + max(2 * work.per_steps, 20))
    model.replay_buffer.reset()
    ready_at, updates, started = time.time(), model._n_updates, time.perf_counter()
    model.learn(work.steps)
    seconds = time.perf_counter() - started
    return {
        "steps": model.num_timesteps,
        "updates": model._n_updates - updates,
        "seconds": seconds,
        "ready_at": ready_at,
    }


def run_rejax(work: Workload, seed: int, device: str, trainer: str) -> Figures:
    """Its network is always 64-64, with layer norm under PQN."""
    import jax
    import rejax

    shared = {
        "env": work.env,
        "num_envs": work.lanes,
        "num_epochs": work.updates,
        "total_timesteps": work.steps,
        "eval_freq": work.steps,
        "skip_initial_evaluation": True,
        "learning_rate": LR,
        "gamma": GAMMA,
        "max_grad_norm": GRAD_CLIP,
        "eps_start": EPSILON,
        "eps_end": EPSILON,
    }
    if work.rollout_steps:
        batches = work.per_steps // work.batch
        agent = rejax.PQN.create(**shared, num_steps=work.rollout_steps, num_minibatches=batches, td_lambda=TD_LAMBDA)
    else:
        agent = rejax.DQN.create(
            **shared,
            agent_kwargs={"activation": "relu"},
            ddqn=False,
            batch_size=work.batch,
            buffer_size=work.capacity,
            fill_buffer=WARM_UP_STEPS - 1,  # It compares this with the count from before a step.
            target_update_freq=work.sync_updates * work.per_steps,
        )
    agent = agent.replace(eval_callback=lambda *_: 0)

    def train(key: Any) -> Any:
        state, _ = agent.train(key)
        return state.global_step, state.q_ts.step, state.q_ts.params

    key = jax.random.PRNGKey(seed)
    compiled = jax.jit(train).lower(key).compile()
    ready_at, started = time.time(), time.perf_counter()
    steps, updates, _ = jax.block_until_ready(compiled(key))
    seconds = time.perf_counter() - started
    return {"steps": int(steps), "updates": int(updates), "seconds": seconds, "ready_at": ready_at}


def sb3_atari(name: str, seed: int) -> Any:
    import ale_py  # noqa: F401  (registers the games)
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    return VecFrameStack(make_atari_env(name, seed=seed), 4)


def give_sbx_the_same_network(hidden: tuple[int, ...], states: int | None) -> None:
    """SBX's DQN always builds two layers of the first width, and feeds a discrete observation in as a number."""
    import flax.linen as nn
    import jax
    from sbx.dqn import policies

    class QNetwork(policies.QNetwork):
        @nn.compact
        def __call__(self, values: Any) -> Any:
            values = jax.nn.one_hot(values.reshape(-1), int(states)) if states else values
            for width in hidden:
                values = nn.relu(nn.Dense(width)(values))
            return nn.Dense(self.n_actions)(values)

    policies.QNetwork = QNetwork


def run_floor(work: Workload, seed: int, device: str, trainer: str) -> Figures:
    """The environment's own steps, plus the updates' multiplications at the best rate that sgemm reaches here."""
    import timeit
    from itertools import pairwise

    import gymnasium as gym
    import numpy as np
    from scipy.linalg.blas import sgemm

    left, right, out = (np.ones((768, 768), np.float32, order="F") for _ in range(3))
    flops = 2 * 768**3 / min(timeit.repeat(lambda: sgemm(1, left, right, c=out, overwrite_c=True), number=1, repeat=30))
    env, env_seconds = gym.make(work.env, disable_env_checker=True), 0.0
    env.reset(seed=seed)
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=work.steps).tolist():
        started = time.perf_counter()
        outcome = env.step(action)
        env_seconds += time.perf_counter() - started
        if outcome[2] or outcome[3]:
            env.reset()
    # A discrete observation's first layer is a look-up, and a batch has at most as many rows as there are states.
    states = getattr(env.observation_space, "n", 0)
    first = 0 if states else env.observation_space.shape[0] * work.hidden[0]
    rest = sum(inputs * outputs for inputs, outputs in pairwise((*work.hidden, env.action_space.n)))
    # Two forward passes and the weights' gradient; past the first layer, the inputs' gradient too.
    per_update = 2 * min(work.batch, states or work.batch) * (3 * first + 4 * rest)
    seconds = env_seconds + float(work.total_updates * per_update / flops)
    return {
        "steps": work.steps,
        "updates": work.total_updates,
        "seconds": seconds,
        "gflops": flops / 1e9,
        "ready_at": 0,
    }


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    job = json.loads(sys.argv[1])
    run = {"sb3": run_rival, "sbx": run_rival, "rejax": run_rejax, "floor": run_floor}.get(job["trainer"], run_rlrun)
    figures = run(Workload(**job["work"]), job["seed"], job["device"], job["trainer"])
    print(json.dumps({**figures, "peak_mb": peak_bytes() / 1e6}))


if __name__ == "__main__":
    main()
