"""Finds the entries of an observation that are category codes, and the range of codes that each needs."""

from collections.abc import Iterator

import numpy as np

from rlrun.envs.probes.random_play import random_steps
from rlrun.envs.registry import open_vector_env
from rlrun.envs.task import Task
from rlrun.errors import ConfigError
from rlrun.records import Array
from rlrun.spaces.observations import Part

FEW_CODES = 16  # `auto` takes an entry with more values for a count or a pixel
MOST_ENTRIES = 3072  # `auto` leaves a larger Box to the convolutions
LOOSE_FROM = 256  # bounds that allow this many values are taken for the dtype's, and not the codes'
CHEAP_INPUTS = 4096  # up to this many one-hot inputs, even loose bounds are followed
MOST_INPUTS = 1 << 20
WATCHED_STEPS = 300


def may_hold_codes(task: Task, part: Part) -> bool:
    """Whether the part is a Box of integers. One of only 0 and 1 is one-hot already."""
    if part.path not in task.bounds or np.dtype(part.dtype).kind not in "iu":
        return False
    return bool(_declared_sizes(task, part).max(initial=0) > 2)


def likely_codes(task: Task) -> list[Part]:
    """For `categorical: auto`: gives the parts that take few values, with their codes."""
    found = []
    for part in task.spec.observation.parts:
        if not may_hold_codes(task, part) or part.width > MOST_ENTRIES:
            continue
        low, high = task.bounds[part.path]
        is_few = _declared_sizes(task, part) <= FEW_CODES
        if is_few.all():
            found.append(_with_codes(task, part))
        elif _needs_watching(task, part) and (is_few | ((low == 0) & (high == 255))).all():
            seen = []
            for values in _watch(task, part):
                if values[:, ~is_few].max(initial=0) >= FEW_CODES:
                    break
                seen.append(values)
            else:
                if len(np.unique(np.concatenate(seen)[:, ~is_few])) > 2:  # A blank or two-tone picture has fewer.
                    found.append(_with_codes(task, part, np.concatenate(seen)))
    return found


def all_codes(task: Task) -> list[Part]:
    """For `categorical: true`: gives each Box of integers, or failing that, each Box of floats with whole entries."""
    boxes = [part for part in task.spec.observation.parts if part.path in task.bounds]
    parts = [part for part in boxes if may_hold_codes(task, part)]
    found = []
    for part in parts or [part for part in boxes if np.dtype(part.dtype).kind == "f"]:
        seen = np.concatenate([*_watch(task, part)]) if not parts or _needs_watching(task, part) else None
        if any((with_codes := _with_codes(task, part, seen)).codes):
            found.append(with_codes)
    if not found:
        problem = "the observation has no Box with whole numbers other than 0 and 1"
        if any(member.observation != task.spec.observation for member in task.spec.team):
            problem = "the agents' observation spaces differ"
        raise ConfigError("network.categorical", f"cannot apply: {problem}")
    return found


def _declared_sizes(task: Task, part: Part) -> Array:
    low, high = task.bounds[part.path]
    return np.asarray(np.floor(high) - np.ceil(low) + 1)


def _needs_watching(task: Task, part: Part) -> bool:
    sizes = _declared_sizes(task, part)
    return bool(sizes.max() >= LOOSE_FROM and sizes.sum() > CHEAP_INPUTS)


def _with_codes(task: Task, part: Part, seen: Array | None = None) -> Part:
    """Gives the part with a range of codes for each entry, which by default is its bounds.

    Entries with loose bounds share the range of the values `seen`, `[rows, width]`, with room for later codes.
    """
    low, high = task.bounds[part.path]
    first = np.ceil(low)
    sizes = _declared_sizes(task, part)
    is_code = np.ones(part.width, bool) if seen is None else (seen == seen.round()).all(axis=0)
    if seen is not None and _needs_watching(task, part) and (is_loose := is_code & (sizes >= LOOSE_FROM)).any():
        least, greatest = float(seen[:, is_loose].min()), float(seen[:, is_loose].max())
        first = np.where(is_loose & (first < -FEW_CODES), np.maximum(first, min(least, 0)), first)
        room = np.maximum(FEW_CODES, np.floor(1.5 * (greatest - first + 1)))
        sizes = np.where(is_loose, np.minimum(room, np.floor(high) - first + 1), sizes)
    first, sizes = np.where(is_code, first, 0), np.where(is_code, sizes, 0)
    if sizes.sum() > MOST_INPUTS:
        problem = f"the codes of {part.name} would take {sizes.sum():,.0f} inputs, and the limit is {MOST_INPUTS:,}"
        raise ConfigError("network.categorical", problem)
    is_guess = np.dtype(part.dtype).kind == "f" or bool((sizes < _declared_sizes(task, part)).any())
    return part.as_codes(tuple(sizes.astype(int).tolist()), tuple(first.astype(int).tolist()), is_guess)


def _watch(task: Task, part: Part) -> Iterator[Array]:
    """Yields the part's values in random play, `[living agents, width]`. The seed is fixed, so all runs agree."""
    envs = open_vector_env(task.first_lane(), 1, 0, "codes")
    span = dict(task.spec.observation.spans())[part]
    envs.restart({0: 0})
    for rollout in random_steps(envs, WATCHED_STEPS):
        values = rollout.obs[0, 0, :, span].copy().view(part.stored_as)
        yield values if rollout.alive is None else values[rollout.alive[0, 0]]
