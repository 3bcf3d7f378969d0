"""Each variant of the agent against the first release on the same config, in paired rounds on one core.

Both sides run for the same time, so the faster one takes more steps. To give them the same kind of step throughout,
epsilon stays at its final value, the warm-up is short, and no episodes are played for evaluation.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.contender import Figures
from benchmarks.harness import against, common_flags, middle, pin_to_one_core, print_table, ratio, unpacked_release
from benchmarks.workloads import EPSILON, FIRST_DEFAULTS, WARM_UP_STEPS
from examples.ledger import game

ROOT, SECONDS = Path(__file__).parent.parent, 5
CARTPOLE = {"env": {"id": "CartPole-v1"}, **FIRST_DEFAULTS}
PLAYING = {"algorithm.epsilon": EPSILON, "algorithm.learning_starts": WARM_UP_STEPS, "eval.episodes": 0}
BY_NOISE = PLAYING | {"algorithm.epsilon": 0.0}


class Row(NamedTuple):
    config: Any
    overrides: dict[str, Any]
    unit: str
    times: float


ROWS = {
    "defaults": Row({"env": CARTPOLE["env"]}, PLAYING, "steps/s", 0.7),
    "munchausen": Row(CARTPOLE, PLAYING | {"algorithm.munchausen": True}, "steps/s", 4),
    "quantiles": Row(CARTPOLE, PLAYING | {"network.head": {"type": "quantile"}}, "steps/s", 4),
    "noisy": Row(CARTPOLE, BY_NOISE | {"network.noisy": True}, "steps/s", 4),
    "cartpole-rainbow": Row("cartpole-rainbow", BY_NOISE, "steps/s", 4),
    "dragon": Row("dragon", PLAYING, "updates/s of learn", 4),
    "lbf-qmix": Row("lbf-qmix", PLAYING, "updates/s of learn", 4),
    "minatar-breakout": Row("minatar-breakout", PLAYING, "steps/s", 2.5),
    "offline": Row("offline", {"eval.every": 1000, "eval.episodes": 1, "algorithm.cql": 0}, "updates/s", 3),
}


@contextmanager
def runner(python: str | Path, source: Path, folder: str) -> Iterator[Callable[..., Figures]]:
    """Yields a function that runs a job with the rlrun in `source`."""
    command, environment = [python, ROOT / "benchmarks/variant_runner.py"], os.environ | {"PYTHONPATH": str(source)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as process:

        def run(**job: Any) -> Figures:
            print(json.dumps(job), file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise SystemExit(f"{job} failed with {python} in {source}")
            return json.loads(answer)

        yield run


def main() -> None:
    parser = common_flags(__doc__)
    parser.add_argument("--only", choices=ROWS, action="append", help="run this row alone")
    parser.add_argument("--release", type=Path, help="a folder that holds the first release already")
    parser.add_argument("--cpu-time", action="store_true", help="count only processor time, for a busy machine")
    flags = parser.parse_args()
    pin_to_one_core()

    def rated(figures: Figures, unit: str) -> Figures:
        return figures | {"rate": figures[unit] / (figures["cpu_share"] if flags.cpu_time else 1)}

    def measured(run: Callable[..., Figures], row: Row, seed: int, limit: dict[str, Any]) -> Figures:
        overrides = row.overrides | {"seed": seed, "device": "cpu", "log.every": 1000} | limit
        return rated(run(config=row.config, overrides=overrides), row.unit)

    def lines(old: Callable[..., Figures], new: Callable[..., Figures], peer: Callable[..., Figures]) -> Iterator[Any]:
        for name in flags.only or ROWS:
            row, then, now, peers = ROWS[name], [], [], []
            for run in (old, new):  # untimed, to compile or load what the first updates need
                measured(run, row, 0, {"train.steps": 20 if name == "offline" else WARM_UP_STEPS + 64})
            for seed in range(flags.rounds):
                for run, rounds in ((old, then), (new, now)):
                    rounds.append(measured(run, row, seed, {"train.steps": 10**9, "train.time_limit": f"{SECONDS}s"}))
                if name == "quantiles":
                    figures = peer(seconds=SECONDS, seed=seed, epsilon=EPSILON, learning_starts=WARM_UP_STEPS)
                    peers.append(rated(figures, row.unit))
            rates = (f"{middle(then):,.0f} ({then[0]['backend']})", f"{middle(now):,.0f} ({now[0]['backend']})")
            yield name, row.unit, *rates, against(ratio(now, then), row.times)
            if peers:
                yield "sb3-contrib's QR-DQN", row.unit, f"{middle(peers):,.0f}", rates[1], f"{ratio(now, peers):.3g}"

    with ExitStack() as stack:
        release = stack.enter_context(nullcontext(flags.release.resolve()) if flags.release else unpacked_release())
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if "offline" in (flags.only or ROWS):
            game.export(Path(folder, "Data"), 2000, 0)
        sides = ((sys.executable, release), (sys.executable, ROOT), (Path(flags.rivals).absolute(), ROOT))
        runners = [stack.enter_context(runner(python, source, folder)) for python, source in sides]
        print_table("Variants, against the first release", ("config", "unit", "then", "now", "ratio"), lines(*runners))


if __name__ == "__main__":
    main()
