"""Finds the episode files that a folder, a file name or a glob stands for."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from rlrun.config.schema import MINARI
from rlrun.errors import UserError

_DATA_NAME = re.compile(r"(episode_[^.]*|.*\.(jsonl|ndjson|json))(\.gz)?", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")


def episode_files(paths: Sequence[str]) -> list[Path]:
    """Lists each file once, in the order of `paths`, and in natural order within each path."""
    files: dict[str, Path] = {}
    for path in paths:
        try:
            found = _matches(path)
        except OSError as error:
            raise UserError(f"cannot read {error.filename}: {error.strerror}") from None
        for file in sorted(found, key=_natural):
            files.setdefault(os.path.realpath(file), file)
    return _without_side_files(list(files.values()))


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _matches(text: str) -> list[Path]:
    if text.startswith(MINARI):
        return [Path(text)]
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for a name such as "~old")
    if path.is_file():
        return [path]
    if path.is_dir():
        files = _in_folder(path)
        problem = f"{text} has no episode_*.jsonl file; name other files or subfolders by a glob, such as '**/*.jsonl'"
    elif _WILDCARD.search(text):
        files = _globbed(path)
        problem = f"no episode file matches {text}"
    else:
        files = []
        problem = f"there is no file or folder {text}"
    if not files:
        raise UserError(problem)
    return files


def _in_folder(folder: Path) -> list[Path]:
    named = (file for file in folder.iterdir() if file.name.lower().startswith("episode_"))
    return [file for file in named if _DATA_NAME.fullmatch(file.name) and not file.is_dir()]


def _globbed(pattern: Path) -> list[Path]:
    # The folders that exist are taken literally, even with brackets in their names.
    root = next(folder for folder in pattern.parents if folder.is_dir())
    names_its_suffix = pattern.suffix and not _WILDCARD.search(pattern.suffix)
    files = []
    for name in glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True):  # noqa: PTH207 (skips hidden)
        if (match := root / name).is_dir():
            files += _in_folder(match)
        elif names_its_suffix or _DATA_NAME.fullmatch(match.name):
            files.append(match)
    return files


def _natural(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", path.as_posix().lower())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path.as_posix()


def _without_side_files(files: list[Path]) -> list[Path]:
    """Drops files such as `episode_1.jsonl.bak`, which a shell includes when it expands `Data/*`."""
    listed = set(files)
    kept = []
    for file in files:
        if not file.suffix or (original := file.with_suffix("")) not in listed:
            kept.append(file)
        elif is_gzipped(file):
            raise UserError(f"{original} and {file} would give the same episodes twice; move one of them away")
        elif _DATA_NAME.fullmatch(file.name):
            kept.append(file)
    return kept
