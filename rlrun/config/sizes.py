"""Limits on the size of a network and of a batch, checked before anything of that size is allocated."""

import math
from collections.abc import Iterator
from itertools import pairwise

from rlrun.config.conflicts import Conflict
from rlrun.config.schema import Config
from rlrun.spaces.task import TaskSpec

MOST_WEIGHTS = 200_000_000  # Training keeps about a dozen copies, which makes 10 GB.
MOST_BATCH_VALUES = 1_000_000_000


def size_conflicts(config: Config, task: TaskSpec | None) -> Iterator[Conflict]:
    """Counts the dense layers, and blames the setting with the largest part. Without a task, spaces count as 1."""
    network, algorithm = config.network, config.algorithm
    has_own_encoder = network.users_torso or (task and task.observation.kind == "frames")
    inputs = task.observation.inputs if task and not has_own_encoder else 1
    actions, agents = (task.action.count, task.agents) if task else (1, 1)
    if task and task.observation.sets:
        inputs = sum(part.width for part in task.observation.vector_parts) + sum(network.hidden[:1])
    widths = [inputs * network.frame_stack, *network.hidden]
    last = network.carry_width or widths[-1]
    atoms = network.head.atoms
    atoms_key = "network.head.bins" if network.head.bins else "network.head.quantiles"
    mixer = network.mixer_width * (network.mixer == "qmix")

    weights = {
        "network.hidden": sum(map(math.prod, pairwise(widths))) + last * actions,
        atoms_key: last * actions * (atoms - 1),
        "network.memory_size": 3 * network.carry_width * (widths[-1] + network.carry_width),
        "network.mixer_width": 2 * mixer * mixer * (agents + 1),
    }
    total = sum(weights.values()) * (1 if network.share else agents) * (1 + network.noisy)
    shape = f" for {widths[0]:,} inputs and {actions:,} actions" if task and not has_own_encoder else ""
    problem = f"the network would have {total:,} weights{shape}, and the limit is {MOST_WEIGHTS:,}"
    yield total > MOST_WEIGHTS, max(weights, key=weights.__getitem__), problem

    steps = algorithm.burn_in + (algorithm.sequence_length or 1) if network.carry_width else 1
    rows = algorithm.batch_size * steps * agents
    pairs = (network.head.quantiles or 1) ** 2
    values = rows * (sum(network.hidden) + 4 * network.carry_width + actions * atoms + pairs)
    set_rows = sum(task.rooms.values()) if task else 0
    values += rows * set_rows * sum(network.hidden) * 4
    problem = f"a batch of {rows:,} rows would take {values:,} values, and the limit is {MOST_BATCH_VALUES:,}"
    factors = {"algorithm.batch_size": algorithm.batch_size, "algorithm.sequence_length": steps}
    factors[atoms_key] = atoms
    yield values > MOST_BATCH_VALUES, max(factors, key=factors.__getitem__), problem
