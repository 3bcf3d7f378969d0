"""rlrun against Stable-Baselines3, SBX and rejax on one CPU core. docs/performance.md gives the method."""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from statistics import median

from benchmarks import replay
from benchmarks.contender import Figures
from benchmarks.harness import against, common_flags, measure, middle, pin_to_one_core, print_table, ratio
from benchmarks.workloads import COMPILED, PONG, WORKLOADS, Workload
from rlrun.learners.fused.products import has_bfloat16

TIMES_SB3 = {"small": 12, "medium": 8, "wide": 3.5, "lake": 18}
TIMES_SBX = {"small": 5, "medium": 5, "wide": 1.3, "lake": 5}
TIMES_REJAX = {"4 copies": 14, "256 copies": 3.3, "PQN": 2}
TORCH_TIMES_SB3 = 1.5
LANES_TIMES_SB3 = 100
SCALING_KEEPS = 0.8
TREE_TIMES_PYTHON = 20
PRIORITIZED_KEEPS = 0.7
PONG_TIMES_SB3, BFLOAT16_TIMES_SB3 = 2, 3
ATARI_KB_A_STEP = 1.9

MANY_LANES = {
    f"{env}, {stepping}": Workload(env, (64, 64), 256, 1, 256, 50, 1_024_000, lanes=256, stepping=stepping)
    for env, stepping in (
        ("CartPole-v1", "native"),
        ("FrozenLake8x8-v1", "table"),
        ("CliffWalking-v1", "table"),
        ("Taxi-v4", "table"),
    )
}
# The package of a task's Python version, the steps that it is timed for, and the gain that EnvPool must bring.
ENVPOOL_TASKS = {"MiniGrid-DoorKey-8x8-v0": ("minigrid", 20_000, 2), "highway-fast-v0": ("highway_env", 400, 50)}
# A shipped config, its twin with 256 lanes, and the evaluation return that counts as solved.
SOLVING = (("cartpole", "cartpole-lanes", 475), ("frozenlake-slippery", "frozenlake-lanes", 0.85))


def in_rounds(flags: argparse.Namespace, jobs: dict[object, tuple[str, Workload]]) -> dict[object, list[Figures]]:
    results = defaultdict(list)
    for seed in range(flags.rounds):
        for name, (trainer, work) in jobs.items():
            results[name].append(measure(trainer, work, seed, flags.rivals))
    return results


def rivals(flags: argparse.Namespace) -> None:
    trainers = ("sb3", "fused", "sbx", "torch", "floor")
    found = in_rounds(
        flags, {(name, trainer): (trainer, work) for name, work in WORKLOADS.items() for trainer in trainers}
    )
    print_table(
        "Steps a second, and median ratios",
        ("workload", "SB3", "SBX", "rlrun", "times SB3", "times SBX", "`backend: torch`", "times SB3"),
        (
            (
                name,
                *(f"{middle(found[name, trainer]):,.0f}" for trainer in ("sb3", "sbx", "fused")),
                against(ratio(found[name, "fused"], found[name, "sb3"]), TIMES_SB3[name]),
                against(ratio(found[name, "fused"], found[name, "sbx"]), TIMES_SBX[name]),
                f"{middle(found[name, 'torch']):,.0f}",
                against(ratio(found[name, "torch"], found[name, "sb3"]), TORCH_TIMES_SB3),
            )
            for name in WORKLOADS
        ),
    )
    phases = ("env", "act", "store", "learn")
    print_table(
        f"Microseconds a step, with sgemm at {middle(found['wide', 'floor'], 'gflops'):.0f} GFLOP/s",
        ("workload", "floor", "rlrun", "times the floor", *phases),
        (
            (
                name,
                *(f"{1e6 / middle(found[name, trainer]):.1f}" for trainer in ("floor", "fused")),
                f"{ratio(found[name, 'floor'], found[name, 'fused']):.2f}",
                *(
                    f"{1e6 * median(run['timing'][phase] for run in found[name, 'fused']) / work.steps:.1f}"
                    for phase in phases
                ),
            )
            for name, work in WORKLOADS.items()
        ),
    )
    for seed in range(flags.rounds):
        with tempfile.TemporaryDirectory() as empty:
            found["small", "first"].append(
                measure("fused", WORKLOADS["small"], seed, flags.rivals, NUMBA_CACHE_DIR=empty)
            )
    labels = {"sb3": "SB3", "sbx": "SBX", "first": "rlrun, first run", "fused": "rlrun, later runs"}
    print_table(
        "Start-up and peak memory, on small",
        ("trainer", "seconds", "MB"),
        (
            (
                label,
                f"{middle(found['small', trainer], 'start_up'):.1f}",
                f"{middle(found['small', trainer], 'peak_mb'):.0f}",
            )
            for trainer, label in labels.items()
        ),
    )


def compiled(flags: argparse.Namespace) -> None:
    trainers = ("rejax", "fused")
    found = in_rounds(flags, {(name, one): (one, work) for name, work in COMPILED.items() for one in trainers})
    for name in COMPILED:
        if len(work := {(run["steps"], run["updates"]) for one in trainers for run in found[name, one]}) > 1:
            raise SystemExit(f"the trainers did other work on {name}: {work}")
    phases = ("env", "act", "store", "learn")
    print_table(
        "Steps a second with a compiled CartPole, and the shares of rlrun's time",
        ("workload", "rejax", "rlrun", "times rejax", *phases),
        (
            (
                name,
                *(f"{middle(found[name, trainer]):,.0f}" for trainer in trainers),
                against(ratio(found[name, "fused"], found[name, "rejax"]), TIMES_REJAX[name]),
                *(
                    f"{median(run['timing'][one] / run['seconds'] for run in found[name, 'fused']):.0%}"
                    for one in phases
                ),
            )
            for name in COMPILED
        ),
    )


def lanes(flags: argparse.Namespace) -> None:
    found = in_rounds(
        flags, {"sb3": ("sb3", WORKLOADS["small"])} | {name: ("fused", work) for name, work in MANY_LANES.items()}
    )
    print_table(
        "256 lanes",
        ("task", "steps/s", "times SB3 on small"),
        (
            (name, f"{middle(found[name]):,.0f}", against(ratio(found[name], found["sb3"]), LANES_TIMES_SB3))
            for name in MANY_LANES
        ),
    )


def envpool(flags: argparse.Namespace) -> None:
    import rlrun

    def rate(name: str, steps: int, seed: int) -> float:
        settings = {"seed": seed, "device": "cpu", "train.steps": steps, "eval.episodes": 0}
        with tempfile.TemporaryDirectory() as folder:
            return rlrun.train({"env": {"id": name}}, settings, folder, listener=lambda _: None).steps_per_second

    rows = []
    for name, (package, steps, least) in ENVPOOL_TASKS.items():
        pairs = [
            (rate(f"{package}:{name}", steps, seed), rate(f"envpool:{name}", 20_000, seed))
            for seed in range(flags.rounds)
        ]
        rates = (f"{median(column):,.0f}" for column in zip(*pairs, strict=True))
        rows.append((name, *rates, against(median(pooled / own for own, pooled in pairs), least)))
    print_table("Steps a second of the default agent", ("task", "in Python", "through EnvPool", "ratio"), rows)


def solving(flags: argparse.Namespace) -> None:
    import rlrun

    def solve(config: str, enough: float, seed: int) -> tuple[str, str]:
        with tempfile.TemporaryDirectory() as folder:
            result = rlrun.train(config, {"seed": seed, "device": "cpu", "train.stop_at_return": enough}, folder)
        return f"{result.seconds:.2f}" if result.stopped == "return" else "unsolved", f"{result.steps:,}"

    print_table(
        "Time to solve, evaluations included, for each seed",
        ("config", "solved at", "seconds", "steps"),
        (
            (
                f"`{config}`",
                enough,
                *map(" / ".join, zip(*(solve(config, enough, seed) for seed in range(flags.rounds)), strict=True)),
            )
            for *configs, enough in SOLVING
            for config in configs
        ),
    )


def scaling(flags: argparse.Namespace) -> None:
    base = replace(WORKLOADS["small"], steps=60_000, capacity=50_000)
    longer = replace(base, steps=10 * base.steps)
    works = {
        "base": base,
        "ten times the steps": longer,
        "and ten times the capacity": replace(longer, capacity=10 * base.capacity),
    }
    found, names = in_rounds(flags, {name: ("fused", work) for name, work in works.items()}), list(works)
    print_table(
        "Scaling, on small",
        ("run", "steps", "capacity", "steps/s", "share of the row above", "MB gained once the ring is full"),
        (
            (
                name,
                f"{work.steps:,}",
                f"{work.capacity:,}",
                f"{middle(found[name]):,.0f}",
                against(ratio(found[name], found[names[row - 1]]), SCALING_KEEPS) if row else "",
                f"{middle(found[name], 'growth_mb'):.1f}" if row else "",
            )
            for row, (name, work) in enumerate(works.items())
        ),
    )


def priorities(flags: argparse.Namespace) -> None:
    medium, tree = WORKLOADS["medium"], replay.in_own_process("tree")
    found = in_rounds(flags, {flag: ("fused", replace(medium, prioritized=flag)) for flag in (False, True)})
    print_table(
        "Prioritized replay",
        ("measure", "rlrun", "against", "ratio"),
        [
            (
                f"Draw and re-prioritize {replay.BATCH} of {replay.LEAVES:,}",
                f"{tree['compiled']:.0f} µs",
                f"{tree['python']:,.0f} µs in Python",
                against(tree["ratio"], TREE_TIMES_PYTHON),
            ),
            (
                "Steps a second on medium",
                f"{middle(found[True]):,.0f}",
                f"{middle(found[False]):,.0f} uniform",
                against(ratio(found[True], found[False]), PRIORITIZED_KEEPS),
            ),
        ],
    )


def pixels(flags: argparse.Namespace) -> None:
    trainers = ("sb3", "fused", "torch", *["bfloat16"] * has_bfloat16())
    found = in_rounds(flags, {trainer: (trainer, PONG) for trainer in trainers})
    goals = {"fused": ("Times SB3", PONG_TIMES_SB3), "bfloat16": ("Times SB3 in bfloat16", BFLOAT16_TIMES_SB3)}
    filled, resumed = replay.atari_memory()
    kilobytes = (filled["end"] - filled["start"]) / replay.ATARI_STEPS / 1e3
    verdict = "at most" if kilobytes <= ATARI_KB_A_STEP else "MISSES"
    print_table(
        "Pong",
        ("measure", "result"),
        [
            (
                f"Steps/s of {', '.join(trainers)}",
                ", ".join(f"{middle(one):.0f}" for one in found.values()),
            ),
            *(
                (name, against(ratio(found[way], found["sb3"]), least))
                for way, (name, least) in goals.items()
                if way in found
            ),
            (f"Resident kB a step at {replay.ATARI_STEPS:,} steps", f"{kilobytes:.2f} ({verdict} {ATARI_KB_A_STEP})"),
            ("Resident MB then", f"{filled['end'] / 1e6:,.0f}"),
            ("Peak MB through saving it", f"{filled['peak'] / 1e6:,.0f}"),
            ("Peak MB through loading and saving it again", f"{resumed['peak'] / 1e6:,.0f}"),
        ],
    )


def main() -> None:
    sections = {
        section.__name__: section
        for section in (rivals, compiled, envpool, lanes, scaling, priorities, pixels, solving)
    }
    parser = common_flags(__doc__)
    parser.add_argument("--only", choices=sections, action="append", help="run this section alone")
    flags = parser.parse_args()
    pin_to_one_core()
    for work in (WORKLOADS["small"], WORKLOADS["lake"], *MANY_LANES.values()):
        measure("fused", replace(work, steps=2560), 0, flags.rivals)  # fills the cache of kernels
    for name in flags.only or sections:
        sections[name](flags)


if __name__ == "__main__":
    main()
