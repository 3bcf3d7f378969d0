"""Runs contenders in turn on one core, and prints tables of their medians."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from statistics import median

from benchmarks.contender import Figures
from benchmarks.workloads import Workload

ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "JAX_PLATFORMS": "cpu",
}


def common_flags(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rivals", required=True, help="the Python that has Stable-Baselines3, SBX and rejax")
    parser.add_argument("--rounds", type=int, default=3, help="each round has the next seed")
    return parser


def pin_to_one_core() -> None:
    """Children inherit this."""
    os.environ.update(ONE_THREAD)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def contender_command(trainer: str, work: Workload, seed: int, rivals: str = "", device: str = "cpu") -> list[str]:
    job = json.dumps({"trainer": trainer, "work": asdict(work), "seed": seed, "device": device})
    return [rivals if trainer in ("sb3", "sbx", "rejax") else sys.executable, "-m", "benchmarks.contender", job]


def measure(
    trainer: str,
    work: Workload,
    seed: int,
    rivals: str,
    device: str = "cpu",
    source: Path | None = None,
    **environment: str,
) -> Figures:
    """`source` is another checkout of rlrun to measure."""
    command, launched = contender_command(trainer, work, seed, rivals, device), time.time()
    output = subprocess.run(
        command, cwd=source, env=os.environ | environment, stdout=subprocess.PIPE, check=True
    ).stdout
    figures = json.loads(output.splitlines()[-1])
    if work.lanes == 1 and (figures["steps"], figures["updates"]) != (work.steps, work.total_updates):
        raise SystemExit(f"{trainer} did other work than {work}: {figures}")
    figures |= {"rate": figures["steps"] / figures["seconds"], "start_up": figures["ready_at"] - launched}
    print(f"  {trainer} on {work.env} {work.hidden}, seed {seed}: {figures['rate']:,.0f} steps/s", file=sys.stderr)
    return figures


def middle(rounds: list[Figures], key: str = "rate") -> float:
    return median(figures[key] for figures in rounds)


def ratio(ours: list[Figures], theirs: list[Figures]) -> float:
    """The median of each round's own ratio."""
    return median(one["rate"] / other["rate"] for one, other in zip(ours, theirs, strict=True))


def against(value: float, target: float) -> str:
    return f"{float(f'{value:.3g}'):,g} ({'needs' if value >= target else 'MISSES'} {target:g})"


def print_table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """As Markdown, ready for the docs."""
    names = list(header)
    print(f"\n{title}\n")
    for row in chain([names, ["---"] * len(names)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
