"""A sweep's folder holds a folder for each grid point, and in that a run folder for each seed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from rlrun.config import yaml_text
from rlrun.config.resolve import resolve, to_values
from rlrun.config.schema import Config
from rlrun.config.settings import Settings
from rlrun.errors import ConfigError, UserError
from rlrun.experiments.results import config_of, final_of
from rlrun.experiments.settings import changes
from rlrun.experiments.sweeps.grid import Grid, Point
from rlrun.store import archive
from rlrun.store.migrations import migrate_recorded_config
from rlrun.store.run_folder import RunFolder
from rlrun.system.files import make_folder, write_text

POINT_FILE = "point.yaml"


@dataclass(frozen=True)
class Trial:
    """One seed of one grid point, and its run folder."""

    point: Point
    seed: int
    run: Path

    @property
    def name(self) -> str:
        return f"{self.point.label} seed={self.seed}".lstrip()

    @property
    def config(self) -> Config:
        return replace(self.point.config, seed=self.seed)

    def value(self, episodes: int | None) -> float | None:
        """Returns the figure of its final evaluation, or None if it has had none with this `--episodes`."""
        final = final_of(self.run)
        return final.value if final and final.episodes_asked == episodes else None


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    def trial(self, point: Point, seed: int) -> Trial:
        return Trial(point, seed, self.path / point.folder_name / f"seed-{seed}")

    def points(self) -> dict[Path, Point]:
        """Returns the points of all commands so far, keyed by their folders."""
        return {path.parent: _read_point(path) for path in sorted(self.path.glob(f"*/{POINT_FILE}"))}

    def refuse_other_settings(self, grid: Grid) -> None:
        """Raises unless the folder is new, or its runs have the settings that `grid` would give them."""
        earlier = self.points()
        if not earlier and holds_files(self.path):
            raise UserError(f"{self.path} exists and is not a sweep's folder; name a new one with --out")
        current = {point.folder_name: point for point in grid.points}
        for folder, before in earlier.items():
            if not (runs := runs_in(folder)):
                continue
            try:
                now = current.get(folder.name) or grid.point(before.overrides)
            except ConfigError as error:
                raise UserError(f"{folder} was run with other settings ({error}); name another --out") from None
            _refuse_change(folder, before.config, now.config)
            for run in runs:
                # `rlrun resume` may have changed these sections since, which would change the result.
                actual = config_of(run)
                _refuse_change(run, replace(now.config, train=actual.train, eval=actual.eval), now.config)

    @contextmanager
    def opened(self, grid: Grid) -> Iterator[None]:
        """Makes and locks the folder, and records the grid's points in it."""
        make_folder(self.path)
        with RunFolder(self.path).locked():
            self.refuse_other_settings(grid)
            for point in grid.points:
                self.add(point)
            yield

    def add(self, point: Point) -> None:
        make_folder(self.path / point.folder_name)
        record = {"overrides": point.overrides, "config": to_values(point.config)}
        write_text(self.path / point.folder_name / POINT_FILE, yaml_text.dump(record))


def holds_files(folder: Path) -> bool:
    """Folders and hidden files do not count, since a command that was killed at its start leaves them."""
    return folder.is_file() or any(path.is_file() for path in folder.rglob("[!.]*"))


def runs_in(point_folder: Path) -> list[Path]:
    return [config.parent for config in point_folder.glob("seed-*/config.yaml")]


def _read_point(path: Path) -> Point:
    match yaml_text.parse(path.read_bytes(), str(path))[0]:
        case {"overrides": dict(overrides), "config": dict(values)}:
            settings = Settings(migrate_recorded_config(values))
            settings.origin = str(path)
            return Point(overrides, resolve(settings))
    raise UserError(f"{path}: damaged; expected `overrides` and `config`")


def _has_learned_from_images(place: Path) -> bool:
    """Only the weights tell whether the `image_size` of format 2 made a difference."""
    weights = next(place.rglob("last.safetensors"), None)
    parts = archive.load(weights, "weights")["task"]["observation"]["parts"] if weights else []
    return any(part["is_frame"] for part in parts)


def _refuse_change(place: Path, before: Config, now: Config) -> None:
    changed = changes(before, now)
    if before.network.image_size is None and now.network.image_size == "auto" and _has_learned_from_images(place):
        changed["network.image_size"] = ["null", "auto"]
    if changed:
        listed = "; ".join(f"{key} is {old} there and {new} here" for key, (old, new) in changed.items())
        raise UserError(f"{place} was run with other settings: {listed}. Name another --out")
