"""The whole offline cycle: log, inspect, train, export and score. `make offline` runs it."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

import rlrun
from examples.ledger import game, score


def command(*words: object) -> None:
    print("\n$ rlrun", *words, flush=True)
    subprocess.run([sys.executable, "-m", "rlrun", *map(str, words)], check=True)


folder = Path("runs", datetime.now().strftime("ledger-%Y%m%d-%H%M%S"))
data = folder / "Data"
run = folder / "run"
game.export(data, 2000, 0)
command("inspect", data)
command(
    "train", "offline", f"data.path={data}", "eval.scorer=examples.ledger.score:choosing", *sys.argv[1:], "--out", run
)
command("export", run, "--out", folder / "Trader.cs")
trained = score.mean_return(rlrun.load(run), 500, 999)
greedy = game.play(game.greedy, 500, 999)
print(f"\nOn 500 new deals: trained {trained:.2f}, greedy {greedy:.2f}, optimal {game.optimal(500, 999):.2f}")
