"""What a command prints at its end."""

import shlex

from rich.console import Console, Group

from rlrun.cli.sweep_table import print_sweep, print_tuning
from rlrun.cli.text import by_name, counted, print_rows
from rlrun.experiments import SweepResult, TuneResult
from rlrun.records import (
    CollectResult,
    EstimateResult,
    EvalResult,
    ExportResult,
    MatchResult,
    PlayResult,
    SeatResult,
    TrainResult,
)

_STOPPED = {
    "steps": "the step limit",
    "episodes": "the episode limit",
    "time_limit": "the time limit",
    "return": "reaching train.stop_at_return",
    "callback": "a callback",
    "signal": "a signal; the checkpoint is saved",
}
_NEXT = {
    "environment": "rlrun eval {} --render",
    "turn-based": "rlrun play {}",
    "live": "rlrun export {} --out policy.onnx",
    "logs": "rlrun export {} --out policy.onnx",
}


def print_result(console: Console, result: object) -> None:
    match result:
        case SweepResult():
            print_sweep(console, result)
        case TuneResult():
            print_tuning(console, result)
        case Group():
            console.print(result)
        case _:
            print_rows(console, [(label, line) for label, text in _rows(result).items() for line in text.split("\n")])


def _rows(result: object) -> dict[str, str]:
    match result:
        case TrainResult():
            return _training_rows(result)
        case EvalResult():
            return _evaluation_rows(result)
        case EstimateResult():
            return _estimate_rows(result)
        case MatchResult():
            return _match_rows(result)
        case CollectResult():
            played = f"{result.episodes:,} episodes, {result.steps:,} steps, mean return {result.mean_return:.4g}"
            return {"collected": played, "next": f"rlrun train offline data.path={shlex.quote(result.out)}"}
        case ExportResult():
            return {"weights": result.weights, "wrote": result.out, "call": "; ".join(result.signature)}
        case PlayResult():
            return {"returns": ", ".join(f"seat {seat} {value:.4g}" for seat, value in enumerate(result.returns))}
    assert isinstance(result, dict)
    return result


def _training_rows(result: TrainResult) -> dict[str, str]:
    timing = {**result.timing, "other": max(result.seconds - sum(result.timing.values()), 0)}
    rows = {
        "stopped by": _STOPPED[result.stopped],
        "trained": f"{result.steps:,} steps, {result.updates:,} updates, {result.episodes:,} episodes",
        "speed": f"{result.seconds:.1f} s, {result.steps_per_second:,.0f} steps/s ({result.backend}, {result.device})",
        "time": ", ".join(f"{name} {seconds / result.seconds:.0%}" for name, seconds in timing.items() if seconds),
    }
    if result.best_return is not None:
        rows["return"] = _best_and_last(result)
    if result.side_returns:
        rows["by side"] = f"{by_name(result.side_returns)}, for the best weights"
    if result.exploitability is not None:
        rows["chosen by"] = f"exploitability, {result.exploitability:.4g} at best"
    if result.metric == "estimated_return" and result.best_metric is not None:
        rows["estimate"] = (
            f"{result.best_metric:.4g} for the best weights, of step {result.best_step:,}; nothing was played"
        )
    elif result.metric != "return" and result.best_metric is not None:
        rows["chosen by"] = f"{result.metric}, {result.best_metric:.4g} at best"
    if result.validation:
        rows |= {"trained": f"{result.updates:,} updates on {result.episodes:,} episodes"}
        rows |= validation_rows(result.validation)
    if result.diagnosis:
        rows["diagnosis"] = "\n".join(finding.text for finding in result.diagnosis)
    then = "rlrun resume {}" if result.stopped == "signal" else _NEXT[result.source]
    return rows | {"next": then.format(shlex.quote(result.run))}


def _best_and_last(result: TrainResult) -> str:
    def figure(mean: float | None, error: float | None) -> str:
        return f"{mean:.4g}" + (f" ± {error:.2g}" if error else "")

    text = f"best {figure(result.best_return, result.best_error)} at step {result.best_step:,}"
    if result.last_return is not None:
        text += f", last {figure(result.last_return, result.last_error)}"
    if not (result.best_error or result.last_error):
        return text
    if result.best_episodes == result.last_episodes:
        return f"{text} (standard errors, on the same {result.best_episodes:,} episodes)"
    counts = " and ".join(f"{count:,}" for count in (result.best_episodes, result.last_episodes) if count)
    return f"{text} (standard errors{f', on {counts} episodes' * bool(counts)})"


def validation_rows(found: dict[str, float]) -> dict[str, str]:
    agreement = {"agreement": f"{found['agreement']:.0%} of logged actions"}
    if "td_error" not in found:
        return agreement
    held_out = f", {found['held_out_td_error']:.4g} held out" if "held_out_td_error" in found else ""
    logged = f"logged returns: mean {found['logged_return']:.4g}, best {found['best_logged_return']:.4g}"
    return {
        "TD error": f"{found['td_error']:.4g} in training{held_out}",
        **agreement,
        "start value": f"{found['start_value']:.4g} predicted; {logged}",
    }


def _evaluation_rows(result: EvalResult) -> dict[str, str]:
    if not result.episodes:
        return {"weights": result.weights, "score": f"{result.score:.6g}"}
    episodes = counted(result.episodes, "episode")
    rows = {
        "weights": result.weights,
        "return": f"{result.mean_return:.4g} ± {result.std_return:.3g} over {episodes}",
        "length": f"{result.mean_length:.4g} steps",
    }
    if result.side_returns:
        rows["by side"] = by_name(result.side_returns)
    if result.exploitability is not None:
        rows["exploitability"] = f"{result.exploitability:.4g}, which the best reply gains in a game"
    if result.agent_returns:
        rows["by agent"] = by_name(result.agent_returns)
    if result.success_rate is not None:
        rows["success"] = f"{result.success_rate:.1%}"
    if result.info:
        rows["info"] = by_name(result.info)
    if result.capped:
        rows["capped"] = f"{result.capped} of {episodes} stopped by eval.max_episode_steps"
    if result.exact_return is not None:
        rows["exact return"] = f"{result.exact_return:.6g}; the best possible is {result.optimal_return:.6g}"
    if result.score is not None:
        rows["score"] = f"{result.score:.6g}"
    return rows | ({"video": result.video} if result.video else {})


def _estimate_rows(result: EstimateResult) -> dict[str, str]:
    interval = "noise: {:.4g} to {:.4g}, which leaves out any bias".format(*result.ci)
    return {
        "weights": result.weights,
        "estimated return": f"{result.estimated_return:.4g} ({interval}); nothing was played",
        "logged return": f"{result.logged_return:.4g} over {result.episodes:,} episodes",
        "discount": f"{result.gamma:g}, for both",
        "coverage": f"{result.coverage:.0%} of the policy's choices are ones that the logged player makes at times",
    }


def _match_rows(result: MatchResult) -> dict[str, str]:
    def counts(of: MatchResult | SeatResult) -> str:
        return f"{of.wins:,} won, {of.draws:,} drawn, {of.losses:,} lost"

    opening = f", each from {result.opening} random moves" * bool(result.opening)
    score = f"{result.score:.3f} (95%: {result.ci[0]:.3f} to {result.ci[1]:.3f})"
    earned = f"{result.mean_return:.4g} a game" + (
        " (95%: {:.4g} to {:.4g})".format(*result.return_ci) if result.return_ci else ""
    )
    if result.own_returns:
        return {
            "match": f"{result.a} with {result.b}, {result.games:,} games{opening}; all seats are paid alike",
            "return": f"{earned}, together",
            "in all seats": "A earns {:.4g}, and B {:.4g}".format(*result.own_returns),
            "score": f"{score}, by those two returns",
        }
    rows = {"match": f"{result.a} against {result.b}, {result.games:,} games{opening}"}
    if result.side_returns and result.rival_returns:
        rows["score"] = f"{score}; {counts(result)}, by who earns more on a side"
        each = ((side, own, result.rival_returns[side]) for side, own in result.side_returns.items())
        return rows | {f"as {side}": f"A earns {own:.4g} a game, and B {rival:.4g}" for side, own, rival in each}
    if result.scored_by == "wins":
        rows["score"] = f"{score}; {counts(result)}"
        return rows | {f"in seat {seat.seat}": f"{seat.score:.3f}; {counts(seat)}" for seat in result.by_seat}
    rows |= {"return": earned, "score": f"{score}, by points; {counts(result)}"}
    return rows | {f"in seat {seat.seat}": f"{seat.mean_return:.4g} a game; {counts(seat)}" for seat in result.by_seat}
