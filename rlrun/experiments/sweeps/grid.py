"""Expands a config and a grid of values into the checked config of each grid point."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import blake2b
from itertools import product
from typing import Any

from rlrun.config import yaml_text
from rlrun.config.objects import refuse_local_references
from rlrun.config.resolve import resolve, to_yaml
from rlrun.config.schema import Config
from rlrun.config.settings import ConfigLike, Overrides, Settings
from rlrun.errors import ConfigError, RlrunError, UserError
from rlrun.experiments.executors.resources import require_a_figure
from rlrun.experiments.settings import AxesLike, label_of, split_axes

_NAME_LENGTH = 60


@dataclass(frozen=True)
class Point:
    """One combination of the grid's values, and the config that results."""

    overrides: dict[str, Any]
    config: Config
    name: str = ""

    @property
    def label(self) -> str:
        return self.name or label_of(self.overrides)

    @property
    def folder_name(self) -> str:
        """A readable form of the overrides, and a digest for values whose readable forms are the same."""
        if not self.overrides:
            return "base"
        pairs = sorted(self.overrides.items())
        words = label_of({key.rpartition(".")[2]: value for key, value in pairs})
        return f"{_safe_name(words)}-{_digest(pairs)}"


class Grid:
    """All combinations of the grid's values, each laid over the config and its overrides."""

    def __init__(self, config: ConfigLike, overrides: Overrides, grid: AxesLike, command: str = "sweep") -> None:
        self._config = config
        self._overrides = [overrides] if isinstance(overrides, str) else overrides
        base = Settings(config, overrides)
        axes = _axes(grid)
        for key in axes.keys() & base.overridden:
            raise ConfigError(key, "is in the grid too; give it in one place", "override")
        self.points = [self.point(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]
        _refuse_duplicates(self.points)
        # The name leaves out the seeds and the grid, so that a sweep with more of them finds the same folder.
        settings = {key: value for key, value in base.values.items() if key != "seed"}
        self.folder_name = f"{_safe_name(base.name or 'config')}-{command}-{_digest(settings)}"

    def source(self, overrides: dict[str, Any]) -> Settings:
        if isinstance(self._overrides, Mapping):
            return Settings(self._config, {**self._overrides, **overrides})
        written = [f"{key}={yaml_text.dump(value)}" for key, value in overrides.items()]
        return Settings(self._config, [*(self._overrides or ()), *written])

    def point(self, overrides: dict[str, Any]) -> Point:
        with naming_point(overrides):
            config = resolve(self.source(overrides))
            refuse_local_references(config, "", "a trial's process")
            require_a_figure(config)
        return Point(overrides, config)


@contextmanager
def naming_point(overrides: Mapping[str, Any]) -> Iterator[None]:
    """Adds the grid point to the message of an error that the block raises."""
    try:
        yield
    except RlrunError as error:
        suffix = f" (with {label_of(overrides)})" if overrides else ""
        if isinstance(error, ConfigError):
            error.problem += suffix
        else:
            error.args = (f"{error}{suffix}",)
        raise


def _axes(grid: AxesLike) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for key, given in split_axes(grid, "--grid", "KEY=[A,B], such as 'algorithm.lr=[1e-3,3e-4]'"):
        parsed = given if isinstance(grid, Mapping) else yaml_text.parse(given, f"--grid {key}")[0]
        values = Settings({key: parsed}).values[key]
        if not isinstance(values, list) or not values:
            raise ConfigError(key, f"expected a list of values such as [1,2], got {values!r}", "--grid")
        if key in axes:
            raise ConfigError(key, "is given twice; put its values in one list", "--grid")
        if key == "seed":
            raise ConfigError(key, "use --seeds N for the number of seeds, and seed=N for the first", "--grid")
        axes[key] = values
    return axes


def _refuse_duplicates(points: list[Point]) -> None:
    seen: dict[str, Point] = {}
    for point in points:
        if (first := seen.setdefault(to_yaml(point.config), point)) is not point:
            raise UserError(f"--grid: {first.label} and {point.label} give the same config; leave one out")


def _safe_name(text: str) -> str:
    """Keeps letters, digits, `_` and `.`. With an `=`, a command would take the folder for an override."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:_NAME_LENGTH].strip("-.") or "_"


def _digest(values: Any) -> str:
    return blake2b(yaml_text.dump(values).encode(), digest_size=4).hexdigest()
