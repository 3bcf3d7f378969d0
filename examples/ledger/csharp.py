"""Builds Ledger's C# program with the .NET SDK, and plays an exported policy inside it."""

import os
import shutil
import subprocess
from pathlib import Path

import rlrun

# Nothing is fetched or reported, since the game needs no package.
_NO_SOURCES = "<configuration><packageSources><clear /></packageSources></configuration>"
_SETTINGS = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "0",
    "DOTNET_NOLOGO": "1",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
}


def build(project: Path) -> list[str]:
    """Builds the one project in this folder, and gives the command that runs it. It must be named Game."""
    (project / "nuget.config").write_text(_NO_SOURCES)
    built = project.absolute() / "bin"
    output_of(["dotnet", "build", str(project), "--output", str(built), "--disable-build-servers"])
    return ["dotnet", str(built / "Game.dll")]


def build_ledger(folder: Path) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("Game.cs", "Rlrun.cs", "Game.csproj"):
        shutil.copy(Path(__file__).with_name(name), folder)
    return build(folder)


def mean_return(run: str | Path, folder: Path, episodes: int, seed: int) -> float:
    """Exports the run's policy into a build of the game in `folder`."""
    rlrun.export(run, out=folder / "Trader.cs")
    return float(output_of([*build_ledger(folder), "--play", str(episodes), str(seed)]))


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, env=os.environ | _SETTINGS, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout
