"""The `check` command and what it prints."""

from dataclasses import asdict

from rlrun import api
from rlrun.cli.arguments import ConfigArgument, OverrideArguments
from rlrun.cli.command import Output
from rlrun.cli.text import by_name
from rlrun.errors import UserError
from rlrun.records import CheckResult, Notice


def check(output: Output, config: ConfigArgument, overrides: OverrideArguments = None) -> None:
    """Test an environment with random actions. This reports its spaces, its speed and any problems."""
    found = api.check(config, overrides, listener=output.display)
    for warning in found.warnings:
        output.display(Notice(warning, is_warning=True))
    output.result = asdict(found) if output.as_json else _rows(found)
    if found.problems:
        output.status = UserError.exit_status
        output.error = "\n".join(found.problems)


def _rows(found: CheckResult) -> dict[str, str]:
    rows = {"environment": found.env, **found.spaces}
    if found.steps_per_second:
        rows["steps a second"] = f"{found.steps_per_second:,.0f}, over {found.steps:,} random steps"
    if found.random_return is not None:
        rows["random return"] = (
            f"{found.random_return:.4g}, over {found.episodes:,} episodes of {found.mean_length:.4g} steps"
        )
    if found.side_returns:
        rows["by side"] = by_name(found.side_returns)
    ranges = {"inputs": found.input_range, "rewards": found.reward_range}
    rows |= {label: f"from {bounds[0]:.4g} to {bounds[1]:.4g}" for label, bounds in ranges.items() if bounds}
    answers = {"a seed repeats": found.follows_seed, "two copies agree": found.copies_agree}
    return rows | {label: "yes" if answer else "no" for label, answer in answers.items() if answer is not None}
