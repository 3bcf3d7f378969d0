"""Copies a config's input files and run folders between the sweep's machine and a cluster's nodes."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlrun.config.opponents import kind_of
from rlrun.config.resolve import resolve, to_yaml
from rlrun.config.schema import Config
from rlrun.config.settings import Settings
from rlrun.config.yaml_text import join_key
from rlrun.data.files import episode_files
from rlrun.experiments.results import SUMMARY, summary_of
from rlrun.store.run_folder import RunFolder, find_weights
from rlrun.system.cluster import NEVER_SENT
from rlrun.system.files import make_folder, replacing_folder, write_bytes, write_text

Files = dict[str, bytes]  # The keys are relative paths.


def _weights_named_in(config: Config) -> dict[str, str]:
    """Gives the settings that name a run or a weights file."""
    players: dict[str, Any] = {"eval.opponent": config.eval.opponent}
    for key, sides in (("env", config.env.played_by), ("eval.env", (config.eval.env or {}).get("played_by") or {})):
        players |= {join_key(f"{key}.played_by", side): player for side, player in sides.items()}
    runs = {key: player for key, player in players.items() if player and kind_of(player) == "weights"}
    return runs | ({"train.init_from": config.train.init_from} if config.train.init_from else {})


def inputs_of(config: Config) -> dict[str, str]:
    """Maps each input path in the config to the absolute path or pattern that it stands for."""
    inputs = {path: path for path in (config.data.file_paths if config.data else ())}
    for run in _weights_named_in(config).values():
        inputs[run] = str(find_weights(run, last=False))
    return {written: os.path.abspath(os.path.expanduser(path)) for written, path in inputs.items()}  # noqa: PTH100, PTH111


def upload_excludes(configs: Sequence[Config], out: Path) -> list[str]:
    """Returns gitignore patterns for what Ray leaves out of the working directory. Inputs are sent separately."""
    here = Path.cwd()

    def anchored(folder: Path) -> str:
        return "".join("/" + re.sub(r"([][*?\\ ])", r"\\\1", part) for part in folder.relative_to(here).parts)

    patterns = {pattern for config in configs for pattern in inputs_of(config).values()}
    data_folders = {path.parent for pattern in patterns for path in episode_files([pattern])}
    return [
        *(f"{anchored(folder)}/episode_*" for folder in sorted(data_folders) if folder.is_relative_to(here)),
        "!episode_*.py",
        *([anchored(out.resolve())] if here in out.resolve().parents else []),
        *NEVER_SENT,
    ]


def pack_input(pattern: str) -> Files:
    """Packs the files under their absolute paths, which keeps their order and lets the pattern match them again."""
    return {path.relative_to(path.anchor).as_posix(): path.read_bytes() for path in episode_files([pattern])}


def pack_run(run: Path) -> Files:
    return {path.relative_to(run).as_posix(): path.read_bytes() for path in run.rglob("[!.]*") if path.is_file()}


def unpack(packed: Files, folder: Path) -> None:
    for name, contents in packed.items():
        make_folder((folder / name).parent)
        write_bytes(folder / name, contents)


def replace_run(run: Path, packed: Files) -> None:
    with replacing_folder(run) as partial:
        unpack(packed, partial)


def paths_under(root: Path, inputs: dict[str, str]) -> dict[str, str]:
    """Maps each input path to where it lies on a node that has unpacked the inputs into `root`."""
    return {written: str(root.joinpath(*Path(path).parts[1:])) for written, path in inputs.items()}


def input_overrides(config: Config, paths: dict[str, str]) -> dict[str, Any]:
    """Returns overrides for each setting that names an input. Paths that are keys of `paths` are replaced."""
    overrides: dict[str, Any] = {key: paths.get(run, run) for key, run in _weights_named_in(config).items()}
    if config.data:
        moved = [paths.get(path, path) for path in config.data.paths]
        overrides["data.path"] = moved[0] if isinstance(config.data.path, str) else moved
    return overrides


def rewrite_paths(run: Path, overrides: dict[str, Any], name: str) -> None:
    """Writes the overrides into the run's config, and makes its summary call the run `name`."""
    if (path := RunFolder(run).config).exists():
        write_text(path, to_yaml(resolve(Settings(path, overrides))))
    if summary := summary_of(run):
        write_text(run / SUMMARY, json.dumps(summary | {"run": name}, indent=2) + "\n")
