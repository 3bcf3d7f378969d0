"""Parses `--search` into a range or a list for each key. The sampler sees each as the interval from 0 to 1."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from rlrun.config import yaml_text
from rlrun.config.convert import convert
from rlrun.config.schema import Config
from rlrun.config.settings import Settings
from rlrun.errors import ConfigError
from rlrun.experiments.settings import AxesLike, shown, split_axes

_FORMS = "log(A,B), uniform(A,B), int(A,B) or a list such as [1,2]"


class Range(Struct, frozen=True, tag="range"):
    low: float
    high: float
    scale: Literal["log", "uniform"]
    is_whole: bool = False

    def __str__(self) -> str:
        name = "int" if self.is_whole and self.scale == "uniform" else self.scale
        return f"{name}({self.low:.12g},{self.high:.12g})"

    def __contains__(self, value: Any) -> bool:
        return is_number(value) and self.low <= value <= self.high

    def at(self, share: float) -> float:
        """Maps a share from 0 to 1 to a value, rounded to about a hundredth of the range or less."""
        if self.scale == "log":
            value = self.low * (self.high / self.low) ** share
        else:  # Each whole number gets an equal part of the interval.
            value = self.low - self.is_whole / 2 + (self.high - self.low + self.is_whole) * share
        if self.is_whole:
            return int(min(max(round(value), self.low), self.high))
        digits = 3 + round(math.log10(max(abs(self.low), abs(self.high)) / (self.high - self.low)))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)

    def share_of(self, value: float) -> float:
        if self.scale == "log":
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low + self.is_whole / 2) / (self.high - self.low + self.is_whole)


class Choices(Struct, frozen=True, tag="choices"):
    values: list[Any]

    def __str__(self) -> str:
        return shown(self.values)

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def at(self, share: float) -> Any:
        return self.values[min(int(share * len(self.values)), len(self.values) - 1)]

    def share_of(self, value: Any) -> float:
        return (self.values.index(value) + 0.5) / len(self.values)


Axis = Range | Choices
Search = dict[str, Axis]


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def is_ordered(axis: Axis) -> bool:
    """Whether the values are numbers, and not categories."""
    return isinstance(axis, Range) or all(map(is_number, axis.values))


def choices(values: Sequence[Any]) -> Choices:
    distinct = [value for index, value in enumerate(values) if value not in values[:index]]
    return Choices(sorted(distinct) if all(map(is_number, distinct)) else distinct)


def overlap(key: str, other: str) -> bool:
    """Whether the two keys are the same, or one lies inside the other."""
    return f"{key}.".startswith(f"{other}.") or f"{other}.".startswith(f"{key}.")


def read_search(search: AxesLike, settings: dict[str, Any]) -> Search:
    """Refuses keys and values that no config could have. `settings` are those of the starting config."""
    axes: Search = {}
    for key, given in split_axes(search, "--search", "KEY=RANGE, such as 'algorithm.lr=log(1e-4,1e-2)'"):
        try:
            if overlap(key, "seed") or overlap(key, "eval"):
                raise ConfigError(key, "cannot be searched: it would change how trials are judged, not what they learn")
            for other in (other for other in axes if overlap(key, other)):
                raise ConfigError(key, f"{other} is searched already; give each setting once")
            axes[key] = _fitted(key, _axis(key, given), settings)
        except ConfigError as error:
            error.place = "--search"
            raise
    return axes


def _axis(key: str, given: Any) -> Axis:
    if isinstance(given, str) and (call := re.fullmatch(r"\s*(log|uniform|int)\s*\((.*)\)\s*", given)):
        return _range(key, call[1], [_parse(key, end) for end in call[2].split(",")])
    values = _parse(key, given) if isinstance(given, str) else given
    values = Settings({key: values}).values[key]
    if not isinstance(values, list) or not values:
        raise ConfigError(key, f"expected {_FORMS}, got {given!r}")
    return choices(values)


def _parse(key: str, text: str) -> Any:
    try:
        return yaml_text.parse(text, "")[0]
    except ConfigError as error:
        raise ConfigError(key, error.problem) from None


def _range(key: str, name: str, ends: list[Any]) -> Range:
    if len(ends) != 2 or not all(map(is_number, ends)) or ends[0] >= ends[1]:
        raise ConfigError(key, f"{name}(A,B) needs two numbers with A below B, got {ends}")
    if name == "log" and ends[0] <= 0:
        raise ConfigError(key, "log(A,B) needs A above 0; uniform(A,B) or a list can hold 0")
    if name == "int" and (ends[0] % 1 or ends[1] % 1):
        raise ConfigError(key, f"int(A,B) needs whole numbers, got {ends}")
    return Range(float(ends[0]), float(ends[1]), "log" if name == "log" else "uniform", name == "int")


def _fitted(key: str, axis: Axis, settings: dict[str, Any]) -> Axis:
    """Checks the values against the schema. A range becomes whole if its setting takes only whole numbers."""

    def check(values: list[Any]) -> None:
        for value in values:
            changed = Settings(settings, {key: value}).values
            convert({name: section for name, section in changed.items() if section is not None}, Config)

    check(axis.values if isinstance(axis, Choices) else [axis.low, axis.high])
    if isinstance(axis, Range) and not axis.is_whole:
        try:
            check([axis.low + min(axis.high - axis.low, 1) / 2])
        except ConfigError:
            return replace(axis, is_whole=True)
    return axis
