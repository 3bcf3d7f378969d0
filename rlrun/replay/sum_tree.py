"""A sum tree in one array: node i has children 2i and 2i+1, and the leaves are the second half.

A parent is always summed anew from its children, so rounding never builds up. Node 0 is no part of the tree, and
holds the highest value that a leaf ever had.
"""

from typing import Any

import numpy as np

from rlrun.kernels.compiled import inlined, kernel
from rlrun.records import Array, StateDict

HIGHEST, ROOT = 0, 1


def empty_tree(capacity: int) -> Array:
    nodes = np.zeros(2 << (capacity - 1).bit_length())
    nodes[HIGHEST] = 1
    return nodes


def tree_state(nodes: Array, used: int) -> StateDict:
    """Gives the first `used` leaves, from which the sums follow. The other leaves must be 0."""
    return {"leaves": nodes[len(nodes) // 2 :][:used], "highest": float(nodes[HIGHEST])}


def load_tree_state(nodes: Array, state: StateDict) -> None:
    """Touches only the nodes above the saved leaves, so the rest of a large tree takes no memory."""
    first = len(nodes) // 2
    count = len(state["leaves"])
    nodes[first : first + count] = state["leaves"]
    nodes[HIGHEST] = state["highest"]
    while first > ROOT:
        count = (count + 1) // 2
        nodes[first // 2 : first // 2 + count] = nodes[first : first + 2 * count].reshape(count, 2).sum(axis=1)
        first //= 2


@inlined
def leaf(nodes: Array, slot: Any) -> float:
    return float(nodes[len(nodes) // 2 + slot])


@inlined
def set_leaf(nodes: Array, slot: int, value: float) -> None:
    if leaf(nodes, slot) != value:
        node = len(nodes) // 2 + slot
        nodes[node] = value
        while node > ROOT:
            nodes[node >> 1] = nodes[node] + nodes[node ^ 1]
            node >>= 1


@kernel
def set_leaves(nodes: Array, slots: Array, values: Array) -> None:
    """Sets these leaves, or raises and sets none. It sums a level at a time, so that cache misses overlap."""
    leaves = len(nodes) // 2
    for row in range(len(slots)):
        if not 0 <= values[row] < np.inf:
            raise ValueError("a priority must be finite and not negative")
        if not 0 <= slots[row] < leaves:
            raise IndexError("no such leaf")
    for row in range(len(slots)):
        nodes[leaves + slots[row]] = values[row]
        nodes[HIGHEST] = max(nodes[HIGHEST], values[row])
    level = 1
    while leaves >> level:
        for row in range(len(slots)):
            node = np.uint64((leaves + slots[row]) >> level)
            nodes[node] = nodes[node + node] + nodes[node + node + np.uint64(1)]
        level += 1


@kernel
def find_leaves(nodes: Array, points: Array, slots: Array) -> None:
    """Finds the leaf that each point of the total falls in, which is never an empty one. Overwrites `points`."""
    leaves = len(nodes) // 2
    for row in range(len(slots)):
        slots[row] = ROOT
    width = 1
    while width < leaves:
        for row in range(len(slots)):
            left = np.uint64(2 * slots[row])
            goes_right = (points[row] >= nodes[left]) & (nodes[left + np.uint64(1)] > 0)
            points[row] -= nodes[left] * goes_right
            slots[row] = 2 * slots[row] + goes_right
        width *= 2
    for row in range(len(slots)):
        slots[row] -= leaves
