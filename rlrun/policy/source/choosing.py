"""From the values of a fixed set of actions to the scores, the probabilities or the action, in primitives."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from rlrun.policy.decoding import Decoding, decodings, result_parts
from rlrun.policy.source.arguments import Arguments, require_room
from rlrun.policy.source.layers import copy, fill
from rlrun.policy.source.primitives import Code, Expression, Index, Kind, View, call, named
from rlrun.policy.source.sampling import Best, IsLegal, Sampling
from rlrun.spaces.actions import ActionPart, ActionSpec
from rlrun.spaces.task import TaskSpec


class ResultPart(NamedTuple):
    """Where a part of the action lies in the array `action`."""

    kind: Kind
    start: int
    size: int
    is_array: bool


class Result(NamedTuple):
    """An action that takes more than one int. It is written to the array `action`."""

    parts: list[ResultPart]
    kind: Kind
    size: int

    @classmethod
    def of(cls, task: TaskSpec) -> "Result | None":
        if decodings(task):
            leaves = result_parts(task)
        elif task.action.branched:
            leaves = [ActionPart((), (len(task.action.sizes),), "int64")]
        else:
            return None
        parts = []
        size = 0
        for leaf in leaves:
            kind: Kind = "int" if leaf.is_whole else "double" if leaf.dtype == "float64" else "float"
            parts.append(ResultPart(kind, size, leaf.dimensions, bool(leaf.shape)))
            size += leaf.dimensions
        fits_int = all(np.abs(member.action.choice_values()).max() < 2**31 for member in task.members)
        is_uniform = len({part.kind for part in parts}) == 1 and (fits_int or parts[0].kind != "int")
        return cls(parts, parts[0].kind if is_uniform else "double", size)


def score_or_choose(code: Code, task: TaskSpec, given: Arguments, values: View, returned: Expression) -> None:
    """Sets `returned` to the number of scores or probabilities, or to the action if that is one int."""
    result = Result.of(task)
    for action in _each_action_space(code, task, given):
        with code.when(given.scores.is_given):
            require_room(code, given.scores, "the array of scores", action.count)
            copy(code, given.scores.part(0, action.count), values)
            code.set(returned, action.count)
        with code.when(given.uses_mask):
            if result:
                _write_action(code, action, given, values, result)
                with code.when(given.wants_action):
                    code.set(returned, 0)
                continue
            given.check_mask(code, action.count)
            sampling = Sampling(code, given)
            choice = _choice(code, given, sampling, values, 0, action.count, given.allows)
            with code.when(given.wants_action):
                code.set(returned, choice + (0 if action.shape else action.starts[0]))


def _choice(
    code: Code, given: Arguments, sampling: Sampling, values: View, start: Index, count: Index, is_legal: IsLegal
) -> Expression:
    """Gives the best legal one of `count` choices from `start` on, or the one that is drawn."""
    best = Best(code)
    for i in code.loop(count):
        with code.when(is_legal(i)):
            best.offer(i, values[start + i])
    best.require_any()
    with code.when(given.uses_skill):
        sampling.apply(best, given.scores.part(start, 0), count, is_legal)
    return best.index


def _each_action_space(code: Code, task: TaskSpec, given: Arguments) -> Iterator[ActionSpec]:
    """Yields the agents' one action space, or else each agent's, under the condition that it acts."""
    spaces = [member.action for member in task.members]
    if len(set(spaces)) == 1:
        yield spaces[0]
        return
    for agent, space in enumerate(spaces):
        with code.when(given.agent.equals(agent)):
            yield space


def _write_action(code: Code, space: ActionSpec, given: Arguments, values: View, result: Result) -> None:
    tables = Decoding.of(space)
    action = View(named("action", result.kind), result.size)
    with code.when(given.wants_action):
        code.require(action.is_given, "the array for the action is missing")
        require_room(code, action, "the array for the action", action.size)
        fill(code, action.part(len(space.sizes), action.size - len(space.sizes)))
    given.check_mask(code, tables.mask_width)
    numbers = code.table("numbers", _in_own_dtypes(space), result.kind)
    starts = code.table("branch_starts", np.cumsum((0, *tables.branch_sizes)))
    mask_starts = code.table("mask_starts", tables.mask_starts)
    sampling = Sampling(code, given, len(tables.branch_sizes))
    for branch in code.loop(len(tables.branch_sizes)):
        count = starts[branch + 1] - starts[branch]
        is_legal = partial(_is_legal_in_branch, given, mask_starts[branch])
        choice = _choice(code, given, sampling, values, starts[branch], count, is_legal)
        with code.when(given.wants_action):
            if space.branched:
                code.set(action[branch], numbers[starts[branch] + choice])
                continue
            for dimension, size in enumerate(space.sizes):
                own = call("quotient", choice, math.prod(space.sizes[dimension + 1 :]), kind="int") % size
                code.set(action[dimension], numbers[sum(space.sizes[:dimension]) + own])


def _is_legal_in_branch(given: Arguments, mask_start: Expression, choice: Index) -> Expression:
    return given.mask.is_missing | (mask_start < 0) | given.mask[mask_start + choice]


def _in_own_dtypes(space: ActionSpec) -> list[float]:
    """Gives the number that each choice stands for, rounded as the environment gets it."""
    dimensions = np.split(space.choice_values(), np.cumsum(space.sizes[:-1], dtype=int))
    for part, own in space.spans():
        dimensions[own] = [numbers.astype(part.dtype) for numbers in dimensions[own]]
    return [float(number) for numbers in dimensions for number in numbers]
