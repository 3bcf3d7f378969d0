"""Random legal actions in a vector environment of one lane and one time step."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from rlrun.envs.vector_env import VectorEnv
from rlrun.errors import RunError
from rlrun.records import Rollout
from rlrun.spaces.id_lists import SIZE


def random_steps(envs: VectorEnv, steps: int, seed: int = 0) -> Iterator[Rollout]:
    """Yields the rollout after each of this many steps. Its row 0 is from before the step, and row 1 from after."""
    random = np.random.default_rng(seed)
    for _ in range(steps):
        choose_at_random(envs, random)
        envs.step(0)
        yield envs.rollout
        advance(envs)


def choose_at_random(envs: VectorEnv, random: np.random.Generator) -> None:
    rollout, spec = envs.rollout, envs.task.spec
    for column, (agent, branch) in enumerate(product(range(spec.agents), spec.action.branches)):
        if rollout.legal is not None and spec.id_bits:
            rollout.action[0, 0, column] = random.integers(rollout.legal[0, 0, agent, SIZE])
        elif rollout.legal is None:
            rollout.action[0, 0, column] = random.integers(branch.stop - branch.start)
        elif len(legal := np.flatnonzero(rollout.legal[0, 0, agent, branch])):
            is_alive = rollout.alive is None or rollout.alive[0, 0, agent]
            rollout.action[0, 0, column] = legal[random.integers(len(legal))] * is_alive
        else:
            remedy = "the environment must terminate there or allow an action"
            raise RunError(f"{envs.task.config.name}: agent {agent} has no legal action; {remedy}")


def advance(envs: VectorEnv) -> None:
    """Copies the observations after a step into row 0, for the next step."""
    for rows in (envs.rollout.obs, envs.rollout.legal, envs.rollout.alive, envs.rollout.player):
        if rows is not None:
            rows[0] = rows[1]
