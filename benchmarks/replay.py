"""The sum tree's speed, and the memory of an Atari replay. Each figure comes from a process of its own."""

import json
import random
import subprocess
import sys
import tempfile
import time
from statistics import median

import numpy as np
import psutil

from benchmarks.contender import Figures, peak_bytes

LEAVES = 1_000_000
BATCH = 256
ATARI_STEPS = 100_000


class PlainSumTree:
    """The usual one, which walks one sample at a time. Python's lists are faster for that than NumPy's arrays."""

    def __init__(self, nodes: list[float]) -> None:
        self.nodes, self.leaves = nodes, len(nodes) // 2

    def find(self, point: float) -> int:
        nodes, node = self.nodes, 1
        while node < self.leaves:
            node *= 2
            if point >= nodes[node]:
                point -= nodes[node]
                node += 1
        return node - self.leaves

    def set(self, leaf: int, value: float) -> None:
        nodes, node = self.nodes, leaf + self.leaves
        nodes[node] = value
        while node > 1:
            node //= 2
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]


def tree() -> Figures:
    """Microseconds to draw a stratified batch and give it new priorities."""
    from rlrun.replay.sum_tree import ROOT, empty_tree, find_leaves, set_leaves

    generator, nodes = np.random.default_rng(0), empty_tree(LEAVES)
    set_leaves(nodes, np.arange(LEAVES), generator.random(LEAVES))
    plain, slots, strata = PlainSumTree(nodes.tolist()), np.zeros(BATCH, np.int64), np.arange(BATCH)

    def compiled() -> None:
        find_leaves(nodes, (strata + generator.random(BATCH)) * (nodes[ROOT] / BATCH), slots)
        set_leaves(nodes, slots, generator.random(BATCH))

    def in_python() -> None:
        share = plain.nodes[ROOT] / BATCH
        for leaf in [plain.find((row + random.random()) * share) for row in range(BATCH)]:
            plain.set(leaf, random.random())

    def microseconds(work, repeats: int) -> float:
        started = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - started) / repeats * 1e6

    compiled()
    rounds = [(microseconds(compiled, 2000), microseconds(in_python, 100)) for _ in range(7)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    return {"compiled": ours, "python": theirs, "ratio": median(slow / fast for fast, slow in rounds)}


def memory(command: str, run: str) -> Figures:
    """Resident bytes when the loop starts and when it ends, and the most in between or before."""
    import rlrun
    from rlrun.records import Event, Progress

    marks = []

    def mark(event: Event) -> None:
        if isinstance(event, Progress):
            marks.append((psutil.Process().memory_info().rss, peak_bytes()))

    if command == "fill":
        no_learning = {"algorithm.epsilon": 1.0, "algorithm.learning_starts": 10**9, "eval.episodes": 0}
        rlrun.train("pong", {"device": "cpu", "train.steps": ATARI_STEPS, **no_learning}, run, listener=mark)
    else:
        rlrun.resume(run, listener=mark)
    return {"start": marks[0][0], "end": marks[-1][0], "peak": marks[-1][1]}


def in_own_process(*arguments: str) -> Figures:
    output = subprocess.run([sys.executable, "-m", "benchmarks.replay", *arguments], stdout=subprocess.PIPE, check=True)
    return json.loads(output.stdout)


def atari_memory() -> tuple[Figures, Figures]:
    with tempfile.TemporaryDirectory() as run:
        return in_own_process("fill", run), in_own_process("resume", run)


if __name__ == "__main__":
    print(json.dumps(tree() if sys.argv[1] == "tree" else memory(*sys.argv[1:])))
