"""The `sweep`, `tune` and `report` commands."""

from pathlib import Path
from typing import Annotated

import typer

from rlrun import experiments
from rlrun.cli.arguments import ConfigArgument, OverrideArguments
from rlrun.cli.command import Output
from rlrun.experiments.executors.resources import GPU_SHARE
from rlrun.experiments.sweeps.sweep import SEEDS
from rlrun.experiments.tuning.tune import TRIALS

Episodes = Annotated[
    int | None, typer.Option(metavar="N", help="Episodes of each final evaluation. Default: eval.episodes.")
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A running Ray cluster: HOST:PORT, or auto.")]
GpuShare = Annotated[
    float | None, typer.Option(metavar="SHARE", help=f"Each trial's share of a GPU on Ray. Default: {GPU_SHARE}.")
]


def sweep(
    output: Output,
    config: ConfigArgument,
    overrides: OverrideArguments = None,
    grid: Annotated[list[str] | None, typer.Option(metavar="'KEY=[A,B]'", help="Values to try. Repeatable.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Seeds for each grid point, from `seed` up.")] = SEEDS,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Trials at a time. Default: all that fit.")] = None,
    episodes: Episodes = None,
    ray: Ray = None,
    gpu_share: GpuShare = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder, or a sweep to continue.")] = None,
) -> None:
    """Train a grid of settings over several seeds, and rank them. Run it again to resume."""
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


def tune(
    output: Output,
    config: ConfigArgument,
    overrides: OverrideArguments = None,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'KEY=RANGE'",
            help="log(A,B), uniform(A,B), int(A,B) or [A,B,C]; repeatable. Default: a search that fits the config.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A setting to leave out of the default search; repeatable.")
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(metavar="N", help=f"Trials in all. Default: {TRIALS}, or all that --time-limit allows."),
    ] = None,
    time_limit: Annotated[
        str | None, typer.Option(metavar="T", help="For the search and the new seeds: 90s, 10m, 2h.")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="New seeds to compare the best trials on.")] = SEEDS,
    prune: Annotated[bool, typer.Option(help="Stop trials that fall behind the best ones.")] = True,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Trials at a time. Default: from the cores.")] = None,
    episodes: Episodes = None,
    ray: Ray = None,
    gpu_share: GpuShare = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder, or a study to continue.")] = None,
) -> None:
    """Search for better settings, and write the winner as best.yaml. Run it again to resume."""
    output.result = experiments.tune(
        config,
        overrides,
        search=search,
        keep=keep,
        trials=trials,
        time_limit=time_limit,
        seeds=seeds,
        prune=prune,
        jobs=jobs,
        episodes=episodes,
        ray=ray,
        gpu_share=gpu_share,
        out=out,
        listener=output.display,
    )


def report(
    output: Output,
    sources: Annotated[
        list[Path], typer.Argument(metavar="RUN_OR_SWEEP", help="Runs, sweeps, studies, or folders of them.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
) -> None:
    """Write an HTML page that compares runs, sweeps or studies. The page is self-contained."""
    output.result = {"report": str(experiments.report(sources, out, listener=output.display))}
