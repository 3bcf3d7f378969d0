"""What a command prints at its end."""

import shlex
from typing import Any

from rich.console import Console
from rich.text import Text

from rlrun.records import EvalResult, TrainResult

_STOPPED = {
    "steps": "the step limit",
    "episodes": "the episode limit",
    "time_limit": "the time limit",
    "return": "reaching train.stop_at_return",
    "signal": "a signal; the checkpoint is saved",
}


def print_result(console: Console, result: TrainResult | EvalResult | dict[str, Any]) -> None:
    if isinstance(result, TrainResult):
        rows = _training_rows(result)
    elif isinstance(result, EvalResult):
        rows = _evaluation_rows(result)
    else:
        rows = result.get("configs", result)
    width = max(map(len, rows)) + 2
    for label, text in rows.items():
        console.print(Text.assemble((label.ljust(width), "bold"), text), soft_wrap=True)


def _training_rows(result: TrainResult) -> dict[str, str]:
    timing = {**result.timing, "other": max(result.seconds - sum(result.timing.values()), 0)}
    rows = {
        "stopped by": _STOPPED[result.stopped],
        "trained": f"{result.steps:,} steps, {result.updates:,} updates, {result.episodes:,} episodes",
        "speed": f"{result.seconds:.1f} s, {result.steps_per_second:,.0f} steps/s ({result.backend}, {result.device})",
        "time": ", ".join(f"{name} {seconds / result.seconds:.0%}" for name, seconds in timing.items()),
    }
    if result.best_return is not None:
        last = "" if result.last_return is None else f", last {result.last_return:.4g}"
        rows["return"] = f"best {result.best_return:.4g} at step {result.best_step:,}{last}"
    run = shlex.quote(result.run)
    return rows | {"next": f"rlrun resume {run}" if result.stopped == "signal" else f"rlrun eval {run} --render"}


def _evaluation_rows(result: EvalResult) -> dict[str, str]:
    episodes = f"{result.episodes:,} episode{'s' * (result.episodes != 1)}"
    rows = {
        "weights": result.weights,
        "return": f"{result.mean_return:.4g} ± {result.std_return:.3g} over {episodes}",
        "length": f"{result.mean_length:.4g} steps",
    }
    if result.capped:
        rows["capped"] = f"{result.capped} of {episodes} stopped by eval.max_episode_steps"
    if result.exact_return is not None:
        rows["exact return"] = f"{result.exact_return:.6g}; the best possible is {result.optimal_return:.6g}"
    if result.score is not None:
        rows["score"] = f"{result.score:.6g}"
    return rows | ({"video": result.video} if result.video else {})
