"""A config and a grid to the checked config of each grid point."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import product
from typing import Any

from rlrun.config import yaml_text
from rlrun.config.resolve import resolve, to_yaml
from rlrun.config.schema import Config
from rlrun.config.source import ConfigLike, Overrides, Source
from rlrun.errors import ConfigError, UserError
from rlrun.experiments.settings import label_of

GridLike = Mapping[str, Any] | Sequence[str] | None
_NAME_LENGTH = 60


@dataclass(frozen=True)
class Point:
    overrides: dict[str, Any]
    config: Config

    @property
    def label(self) -> str:
        return label_of(self.overrides)

    @property
    def folder_name(self) -> str:
        """The digest keeps apart the values that the readable part cannot."""
        if not self.overrides:
            return "base"
        pairs = sorted(self.overrides.items())
        words = label_of({key.rpartition(".")[2]: value for key, value in pairs})
        return f"{_safe_name(words)}-{_digest(pairs)}"


class Grid:
    def __init__(self, config: ConfigLike, overrides: Overrides, grid: GridLike) -> None:
        self._config, self._overrides = config, overrides
        base = Source(config, overrides)
        axes = _axes(grid)
        for key in axes.keys() & base.overridden:
            raise ConfigError(key, "is in the grid too; give it in one place", "override")
        self.points = [self.point(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]
        _refuse_twins(self.points)
        # Nothing that may grow is in the name, so that more seeds or values find the same folder.
        settings = {key: value for key, value in base.values.items() if key != "seed"}
        self.folder_name = f"{_safe_name(base.name or 'config')}-sweep-{_digest(settings)}"

    def source(self, overrides: dict[str, Any]) -> Source:
        if isinstance(self._overrides, Mapping):
            return Source(self._config, {**self._overrides, **overrides})
        written = [f"{key}={yaml_text.dump(value)}" for key, value in overrides.items()]
        return Source(self._config, [*(self._overrides or ()), *written])

    def point(self, overrides: dict[str, Any]) -> Point:
        try:
            config = resolve(self.source(overrides))
            require_evaluation(config)
        except ConfigError as error:
            error.problem += at_point(overrides)
            raise
        return Point(overrides, config)


def at_point(overrides: Mapping[str, Any]) -> str:
    return f" (with {label_of(overrides)})" if overrides else ""


def require_evaluation(config: Config) -> None:
    if not config.can_be_judged:
        raise ConfigError("eval", "a sweep ranks its runs by evaluation; set eval.env or eval.scorer")


def _axes(grid: GridLike) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for key, given in grid.items() if isinstance(grid, Mapping) else map(_parse_axis, grid or ()):
        values = Source({key: list(given) if isinstance(given, range) else given}).values[key]
        if not isinstance(values, list) or not values:
            raise ConfigError(key, f"expected a list of values such as [1,2], got {values!r}", "--grid")
        if key in axes:
            raise ConfigError(key, "is given twice; put its values in one list", "--grid")
        if key == "seed":
            raise ConfigError(key, "use --seeds N for the number of seeds, and seed=N for the first", "--grid")
        axes[key] = values
    return axes


def _parse_axis(text: str) -> tuple[str, Any]:
    key, equals, values = text.partition("=")
    if not equals or not key.strip():
        raise UserError(f"--grid {text!r}: write KEY=[A,B], such as 'algorithm.lr=[1e-3,3e-4]'")
    return key.strip(), yaml_text.parse(values, f"--grid {key}")[0]


def _refuse_twins(points: list[Point]) -> None:
    seen: dict[str, Point] = {}
    for point in points:
        if (twin := seen.setdefault(to_yaml(point.config), point)) is not point:
            raise UserError(f"--grid: {twin.label} and {point.label} give the same config; leave one out")


def _safe_name(text: str) -> str:
    """With no `=`, which would make a command take the folder for an override."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:_NAME_LENGTH].strip("-.") or "_"


def _digest(values: Any) -> str:
    return blake2b(yaml_text.dump(values).encode(), digest_size=4).hexdigest()
