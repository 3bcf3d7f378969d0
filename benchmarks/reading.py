"""The speed and memory of reading logged episodes. Each figure comes from a process of its own."""

import argparse
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.contender import Figures, peak_bytes
from benchmarks.harness import against, middle, pin_to_one_core, print_table, ratio
from rlrun.config.schema import DataConfig
from rlrun.data.read import read_dataset

WIDTH = 572
EPISODE_STEPS = 100
DISTINCT_EPISODES = 20


def episode_text(generator: np.random.Generator, width: int) -> bytes:
    """As C# writes it: a byte order mark, and floats in their shortest digits."""
    lines = []
    for step in range(1, EPISODE_STEPS + 1):
        state = ",".join(generator.random(width, np.float32).astype(str))
        ids = generator.integers(2**64, size=generator.integers(1, 41), dtype=np.uint64).astype(str)
        lines.append(
            f'{{"State":[{state}],"Actions":[{",".join(ids)}],"SelectedAction":{generator.choice(ids)},'
            f'"Reward":{generator.normal():.3f},"Done":{json.dumps(step == EPISODE_STEPS)}}}\n'
        )
    return "".join(lines).encode("utf-8-sig")


def episodes(steps: int, drift: int = 0) -> Iterator[bytes]:
    """A few episodes over and over, since making the text takes longer than reading it."""
    generator = np.random.default_rng(0)
    texts = [episode_text(generator, WIDTH - number % (drift + 1)) for number in range(DISTINCT_EPISODES)]
    return islice(cycle(texts), steps // EPISODE_STEPS)


def write_folder(folder: Path, texts: Iterator[bytes]) -> Path:
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"episode_{number}.jsonl").write_bytes(text)
    return folder


def write_file(path: Path, texts: Iterator[bytes]) -> Path:
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
        file.writelines(texts)
    return path


def read_with_rlrun(path: str, pad_states: bool = False) -> tuple[int, int]:
    log = read_dataset(DataConfig(path, pad_states=pad_states), lambda _: None)
    return int(log.starts.sum()), sum(array.nbytes for array in log.arrays())


def read_with_json(path: str) -> tuple[int, int]:
    """The usual way, which checks nothing."""
    states, lists, selected, rewards, dones = [], [], [], [], []
    for file in sorted(Path(path).iterdir()):
        with file.open(encoding="utf-8-sig") as lines:
            for step in map(json.loads, lines):
                states.append(np.array(step["State"], np.float32))
                lists.append(np.array(step["Actions"], np.uint64))
                selected.append(step["Actions"].index(step["SelectedAction"]))
                rewards.append(step["Reward"])
                dones.append(step["Done"])
    arrays = [np.stack(states), np.concatenate(lists), np.array(selected), np.array(rewards), np.array(dones)]
    return len(states), sum(array.nbytes for array in arrays)


READERS = {"rlrun": read_with_rlrun, "padded": lambda path: read_with_rlrun(path, True), "json": read_with_json}


def measure_here(reader: str, path: str) -> Figures:
    idle, started, used = psutil.Process().memory_info().rss, time.perf_counter(), time.process_time()
    steps, kept = READERS[reader](path)
    seconds, cpu, peak = time.perf_counter() - started, time.process_time() - used, peak_bytes() - idle
    return {"steps": steps, "seconds": seconds, "cpu": cpu, "rate": steps / seconds, "kept": kept, "peak": peak}


def measure(reader: str, path: Path) -> Figures:
    command = [sys.executable, "-m", "benchmarks.reading", "--only", reader, str(path)]
    figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"  {reader} on {path.name}: {figures['rate']:,.0f} steps/s", file=sys.stderr)
    return figures


def at_most(value: float, limit: float) -> str:
    return f"{value:.3g} ({'allows' if value <= limit else 'EXCEEDS'} {limit:g})"


def compare(scratch: Path, steps: int, rounds: int) -> None:
    small, large = (
        write_folder(scratch / "small", episodes(steps)),
        write_folder(scratch / "large", episodes(10 * steps)),
    )
    jobs = [("json", small), ("rlrun", small), ("rlrun", large)]
    theirs, ours, tenfold = map(list, zip(*([measure(*job) for job in jobs] for _ in range(rounds)), strict=True))
    shutil.rmtree(large)
    cases = {"a file an episode": ours, "ten times the data": tenfold}
    for name, reader, path in [
        ("one file", "rlrun", write_file(scratch / "one.jsonl", episodes(steps))),
        ("one .gz file", "rlrun", write_file(scratch / "one.jsonl.gz", episodes(steps))),
        ("`pad_states`", "padded", write_folder(scratch / "drifting", episodes(steps, drift=2))),
    ]:
        cases[name] = [measure(reader, path) for _ in range(rounds)]

    def row(name: str, runs: list[Figures]) -> list[str]:
        steps, seconds, rate, kept, peak = (middle(runs, key) for key in ("steps", "seconds", "rate", "kept", "peak"))
        share = f"{peak / kept:.3g}" if runs is theirs else at_most(peak / kept, 1.5)
        return [
            name,
            f"{steps:,.0f}",
            f"{seconds:.2f} ({middle(runs, 'cpu'):.2f})",
            f"{rate:,.0f}",
            f"{kept / 1e6:,.0f}",
            share,
        ]

    header = ["case", "steps", "seconds (CPU)", "steps/s", "arrays, MB", "peak above idle / arrays"]
    rows = [row(*case) for case in {"`json.loads` with NumPy": theirs, **cases}.items()]
    print_table(f"Reading {WIDTH}-wide states: medians of {rounds}", header, rows)
    growth = median(ten["seconds"] / one["seconds"] for ten, one in zip(tenfold, ours, strict=True))
    ratios = [against(ratio(ours, theirs), 3), at_most(growth, 12)]
    print_table("Ratios", ["speed over `json.loads`", "time for ten times the data"], [ratios])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000, help="one case has ten times as many, at 6.5 kB a step")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs=2, metavar=("READER", "PATH"), help="one measurement, in this process")
    flags = parser.parse_args()
    if flags.only:
        print(json.dumps(measure_here(*flags.only)))
    else:
        pin_to_one_core()
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), flags.steps, flags.rounds)


if __name__ == "__main__":
    main()
