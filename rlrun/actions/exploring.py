"""Compiled epsilon-greedy exploration for every form of `ActionSet`, and the noise that draws mixed moves."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rlrun.actions.sets import ActionSet
from rlrun.kernels.compiled import bind, inlined, is_alive, is_legal, kernel, random_bits, random_unit
from rlrun.records import ActionRequest, Array
from rlrun.spaces.id_lists import SIZE

TOGETHER_STEPS = 128
_COARSE_SHARE = 0.5  # of a continuous dimension's random actions, since many tasks need full force

Explore = Callable[[Array | None, ActionRequest, int, float], int]
"""Takes `alive`, a request, the time step and epsilon. Gives each agent a random legal action, or marks it as greedy.

It returns the number of greedy choices, or -1 if an agent has no legal action.
"""


def explorer(
    actions: ActionSet,
    key: int,
    longest_repeat: int,
    alive: Array | None,
    example: ActionRequest,
    together: float = 0.0,
) -> Explore:
    """`key` names the random stream. The calls' arguments must be shaped like `alive` and `example`.

    In the share `together` of the steps, in blocks, all of a lane's agents act at random.
    """
    branches = (actions.branch_ends, np.array(actions.spec.is_binned) * _COARSE_SHARE)
    return bind(
        _explore, key, longest_repeat.bit_length(), float(together), *branches, then=(alive, example, int, float)
    )


@kernel
def _explore(
    key: int,
    lengths: int,
    together: float,
    ends: Array,
    coarse_shares: Array,
    alive: Array | None,
    request: ActionRequest,
    time_step: int,
    epsilon: float,
) -> int:
    """Each branch explores by itself. Its draw depends on its lane and column, and not on who else is alive."""
    greedy = 0
    lanes, columns = request.action.shape
    branches = len(ends) - 1 if len(ends) else 1
    block = random_bits(np.uint64(key) - np.uint64(2), time_step // TOGETHER_STEPS)
    for lane in range(lanes):
        own_epsilon = 1.0 if together and random_unit(block, lane) < together else epsilon
        for column in range(columns):
            agent, branch = divmod(column, branches)
            request.action[lane, column] = 0
            request.is_greedy[lane, column] = False
            if not is_alive(alive, (lane, agent)):
                continue
            choices = _count_legal(request.legal, (lane, agent), ends, branch)
            if not choices:
                return -1
            draw = 2 * (lane * columns + column)
            stream = _exploring_stream(key, time_step, draw, own_epsilon, lengths)
            if stream != 0:
                rank = _rank_at(random_unit(stream, draw + 1), choices, coarse_shares[branch])
                request.action[lane, column] = _legal_at_rank(request.legal, (lane, agent), ends, branch, rank)
            else:
                request.is_greedy[lane, column] = True
                _throw_dice(request.dice, (lane, column), key, time_step, draw)
                greedy += 1
    return greedy


@inlined
def _throw_dice(dice: Array | None, at: tuple[int, int], key: int, time_step: int, draw: int) -> None:
    if dice is not None:
        dice[at] = random_bits(random_bits(np.uint64(key) - np.uint64(1), time_step), draw)


@inlined
def gumbel(stream: Any, choice: int) -> Any:
    """With this noise times a temperature added to each value, the highest one is a draw from their softmax."""
    return np.float32(-math.log(-math.log(random_unit(stream, choice) + 2.0**-60)))


@kernel
def add_gumbel(q: Array, sizes: Array, dice: Array, temperature: float) -> None:
    """`q` has the values of each state's `sizes` choices, end to end, and `dice` has a stream for each state."""
    at = 0
    for state in range(len(sizes)):
        for choice in range(sizes[state]):
            q[at] += np.float32(temperature) * gumbel(dice[state], choice)
            at += 1


@inlined
def _rank_at(unit: float, choices: int, coarse_share: float) -> int:
    """Turns a number in [0, 1) into a choice. For `coarse_share` of them, that is the first, middle or last one."""
    if unit < coarse_share:
        return int(3 * unit / coarse_share) * (choices - 1) // 2
    return min(int((unit - coarse_share) / (1 - coarse_share) * choices), choices - 1)


@inlined
def _count_legal(legal: Any, at: tuple[int, int], ends: Array, branch: int) -> Any:
    if legal is None:
        return ends[branch + 1] - ends[branch]
    if not len(ends):
        return np.int64(legal[at][SIZE])
    count = 0
    for choice in range(ends[branch], ends[branch + 1]):
        count += is_legal(legal, at, choice)
    return count


@inlined
def _legal_at_rank(legal: Any, at: tuple[int, int], ends: Array, branch: int, rank: int) -> int:
    """Gives the choice that has `rank` legal ones before it."""
    if not len(ends):
        return rank
    choice = -1
    while rank >= 0:
        choice += 1
        rank -= is_legal(legal, at, ends[branch] + choice)
    return choice


@inlined
def _exploring_stream(key: int, time_step: int, draw: int, epsilon: float, lengths: int) -> Any:
    """Gives the random stream that an agent's exploring action comes from, or 0 if the agent is to be greedy.

    A random action lasts 1, 2, 4 or more steps, much as in Dabney et al. (2021). Single steps take half of `epsilon`,
    and the other `lengths` share the rest. Time is cut into blocks of each length and a block has one stream, so there
    is no state.
    """
    taken = 0.0
    for power in range(lengths - 1, -1, -1):
        share = epsilon / 2 / (lengths - 1) if power else epsilon - taken
        stream = random_bits(np.uint64(key) + np.uint64(power), time_step >> power)
        # The draw counts only where no longer block explores, so it is scaled by that chance.
        if random_unit(stream, draw) * (1 - taken) < share:
            return stream
        taken += share
    return np.uint64(0)
