"""The `sweep` and `report` commands."""

from pathlib import Path
from typing import Annotated

import typer

from rlrun import experiments
from rlrun.cli.command import Debug, Json, command_output
from rlrun.cli.sweep_display import SweepDisplay
from rlrun.experiments.executors.resources import GPU_SHARE
from rlrun.experiments.sweeps.sweep import SEEDS


def sweep(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, or a shipped config's name.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change.")] = None,
    grid: Annotated[list[str] | None, typer.Option(metavar="'KEY=[A,B]'", help="Values to try; repeatable.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Seeds for each grid point, from `seed` up.")] = SEEDS,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Trials at a time. Default: all that fit.")] = None,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", help="Episodes of each final evaluation. Default: eval.episodes.")
    ] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A running cluster: HOST:PORT, or auto.")] = None,
    gpu_share: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help=f"Each trial's share of a GPU on Ray. Default: {GPU_SHARE}."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder, or the sweep to go on with.")] = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Train a grid of settings over several seeds, and rank them. The same command again resumes."""
    with command_output(json, debug, SweepDisplay) as output:
        output.result = result = experiments.sweep(
            config,
            overrides,
            grid=grid,
            seeds=seeds,
            jobs=jobs,
            episodes=episodes,
            ray=ray,
            gpu_share=gpu_share,
            out=out,
            listener=output.display,
        )
        output.status = 1 if result.failed else 0


def report(
    sources: Annotated[list[Path], typer.Argument(metavar="RUN_OR_SWEEP...", help="Runs, sweeps, or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Write one self-contained HTML page that compares runs or sweeps."""
    with command_output(json, debug) as output:
        output.result = {"report": str(experiments.report(sources, out, listener=output.display))}
