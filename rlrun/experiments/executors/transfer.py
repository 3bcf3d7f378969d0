"""Files that travel between home and a node: a config's inputs, and run folders."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rlrun.config.resolve import to_yaml
from rlrun.config.schema import Config
from rlrun.data.files import episode_files
from rlrun.experiments.results import SUMMARY, summary_of
from rlrun.files import replacing, writing_to
from rlrun.store.run_folder import RUNS, RunFolder, find_weights

Parcel = dict[str, bytes]  # by relative path


def inputs_of(config: Config) -> dict[str, str]:
    """For each path in the config, the absolute path or pattern that it stands for."""
    inputs = {path: path for path in (config.data.paths if config.data else ())}
    if config.train.init_from:
        inputs[config.train.init_from] = str(find_weights(config.train.init_from, last=False))
    return {written: os.path.abspath(os.path.expanduser(path)) for written, path in inputs.items()}  # noqa: PTH100, PTH111


def left_at_home(configs: Sequence[Config], out: Path) -> list[str]:
    """What of the working directory is not sent with it, as gitignore patterns. Inputs are sent apart."""
    here = Path.cwd()

    def anchored(folder: Path) -> str:
        return "".join("/" + re.sub(r"([][*?\\ ])", r"\\\1", part) for part in folder.relative_to(here).parts)

    patterns = {pattern for config in configs for pattern in inputs_of(config).values()}
    data_folders = {path.parent for pattern in patterns for path in episode_files([pattern])}
    return [
        *(f"{anchored(folder)}/episode_*" for folder in sorted(data_folders) if folder.is_relative_to(here)),
        "!episode_*.py",
        *(anchored(folder) for folder in (here / RUNS, out.resolve()) if here in folder.parents),
        "**/checkpoints/step-*.safetensors",
        ".venv*",
        ".*_cache",
    ]


def pack_input(pattern: str) -> Parcel:
    """Under their absolute paths, which keeps their order and lets the pattern match them again."""
    return _pack(episode_files([pattern]), Path(Path(pattern).anchor))


def pack_run(run: Path) -> Parcel:
    return _pack((path for path in run.rglob("[!.]*") if path.is_file()), run)


def unpack(parcel: Parcel, folder: Path) -> None:
    for name, contents in parcel.items():
        with writing_to(folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as partial:
            partial.write_bytes(contents)


def replace_run(run: Path, parcel: Parcel) -> None:
    """The old folder goes only once the new one is whole."""
    new, old = run.with_name(f".partial-{run.name}"), run.with_name(f".old-{run.name}")
    with writing_to(run):
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
        unpack(parcel, new)
        run.mkdir(exist_ok=True)
        run.rename(old)
        new.rename(run)
        shutil.rmtree(old)


def with_inputs_under(root: Path, config: Config, inputs: dict[str, str]) -> Config:
    """The config for a node that has unpacked the inputs into `root`."""

    def moved(path: str) -> str:
        return str(root.joinpath(*Path(inputs[path]).parts[1:]))

    data = config.data and replace(config.data, path=tuple(map(moved, config.data.paths)))
    init_from = config.train.init_from and moved(config.train.init_from)
    return replace(config, data=data, train=replace(config.train, init_from=init_from))


def rewrite_paths(run: Path, written: Config, like: Config, name: str) -> None:
    """`written` is the run's config. Its inputs become those of `like`, and its summary calls it `name`."""
    config = replace(written, data=like.data, train=replace(written.train, init_from=like.train.init_from))
    RunFolder(run).config.write_text(to_yaml(config), encoding="utf-8")
    if summary := summary_of(run):
        (run / SUMMARY).write_text(json.dumps(summary | {"run": name}, indent=2) + "\n")


def _pack(files: Iterable[Path], root: Path) -> Parcel:
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}
