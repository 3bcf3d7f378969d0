"""Reads settings from a file, a shipped config or a dict, and applies overrides."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlrun.config import yaml_text
from rlrun.config.objects import local_references, reference_to
from rlrun.config.schema import LENGTHS
from rlrun.config.yaml_text import join_key
from rlrun.errors import ConfigError, UserError
from rlrun.store.migrations import migrate_config
from rlrun.store.run_folder import RunFolder

MAX_BYTES = 1 << 20
SCHEDULES = ("algorithm.lr", "algorithm.epsilon", "algorithm.munchausen_alpha", "replay.beta")
JSON_SCHEMA = Path(__file__).with_name("rlrun.schema.json")

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str] | None


def shipped_configs() -> dict[str, Path]:
    here = Path(__file__).parent
    # A wheel carries them inside the package; a source checkout has them at its top.
    folder = here / "shipped" if (here / "shipped").is_dir() else here.parent.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}


class Settings:
    """Unchecked settings that remember where each one was written."""

    def __init__(self, config: ConfigLike, overrides: Overrides = None) -> None:
        self.values: dict[str, Any]
        self.places: dict[str, str] = {}
        if isinstance(config, Mapping):
            self.name, self.origin, self.values = "", "", _plain("", dict(config))
        else:
            self._read(Path(config))
        self.values = migrate_config(self.values)
        self._local_settings = {_setting_of(key) for key, _ in local_references(self.values)}
        self._has_env = self.values.get("env") not in (None, {"api": "turn-based"})  # The logs of a table have that.
        self.overridden: list[str] = []
        for key, value in _pairs(overrides):
            self._override(key, _plain(key, value))

    @property
    def changed(self) -> list[str]:
        """The overridden keys, except those that only replace a local reference with the same code."""
        return [key for key in self.overridden if _setting_of(key) not in self._local_settings]

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add the file and line to a ConfigError from anywhere in the block."""
        try:
            yield
        except ConfigError as error:
            key = error.key
            while key and key not in self.places:
                key = re.sub(r"(^|[.\[])[^.\[]*$", "", key)
            error.place = error.place or (self.places[key] if key else self.origin)
            raise

    def repeat_in_eval_env(self) -> None:
        """Lets the overrides of `env` win over the `eval.env` of a run. A run from logs has only that one."""
        if not isinstance(in_eval := self._at("eval.env"), dict):
            return
        names = {"id", "factory", "command"}
        for key in [key for key in self.overridden if key.startswith("env.") and f"eval.{key}" not in self.overridden]:
            if (name := _steps(key)[1]) in names:
                if any(f"eval.env.{one}" in self.overridden for one in names):
                    continue
                for one in names:
                    in_eval.pop(one, None)
            if name in in_eval or not self._has_env:
                self._override(f"eval.{key}", self._at(key))
        if not self._has_env:
            self.values.pop("env", None)

    def _read(self, path: Path) -> None:
        if not path.is_file():
            shipped = shipped_configs()
            if (name := str(path)) not in shipped:
                if path.suffix and path.stem in shipped:
                    raise UserError(f"{path}: no such config file; for the shipped config, write {path.stem} alone")
                raise UserError(f"{path}: no such config file; the shipped configs are {', '.join(shipped)}")
            path = shipped[name]
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UserError(f"{path}: cannot be read: {error.strerror}") from None
        if len(text) > MAX_BYTES:
            raise ConfigError(
                "", f"is over {MAX_BYTES >> 20} MiB, the limit for a config; is it another file?", str(path)
            )
        values, self.places = yaml_text.parse(text, str(path))
        if not isinstance(values, dict):
            raise ConfigError("", "expected settings such as `env: {id: CartPole-v1}`", str(path))
        self.name, self.origin, self.values = path.stem, str(path), _plain("", values)
        folder = RunFolder(path.parent)
        if "format" not in values and path == folder.config and (stated := folder.format_of_weights()):
            self.values = {"format": stated} | self.values

    def _override(self, key: str, value: Any) -> None:
        # A mapping with a `type` replaces the old one whole, unless it lies inside the user's `kwargs`.
        is_typed = isinstance(value, dict) and "type" in value and "kwargs" not in _steps(key)
        if isinstance(value, dict) and value and not is_typed and isinstance(self._at(key), dict):
            for name, inner in value.items():
                self._override(join_key(key, name), inner)
            return
        *parents, last = _steps(key)
        holder: Any = self.values
        try:
            for step in parents:
                if isinstance(step, str) and holder.get(step) is None:
                    holder[step] = {}
                holder = holder[step]
            holder[last] = value
        except (AttributeError, LookupError, TypeError):
            raise ConfigError(key, "the config has no such entry to change; set its parent whole", "override") from None
        self.overridden += _leaf_keys(key, value)
        schedule, lengths = key.rpartition(".")[0], (*LENGTHS, "share")
        if schedule in SCHEDULES and last in lengths and value is not None:  # It replaces the length that was there.
            for other in lengths:
                if f"{schedule}.{other}" not in self.overridden:
                    holder.pop(other, None)
        key = re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", key)
        self.places = {old: place for old, place in self.places.items() if not old.startswith((f"{key}.", f"{key}["))}
        self.places[key] = "override"

    def _at(self, key: str) -> Any:
        value: Any = self.values
        try:
            for step in _steps(key):
                value = value[step]
        except (LookupError, TypeError):
            return None
        return value


def laid_over(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Applies `top` as overrides: a mapping merges unless it is empty or names a `type`, and all else replaces."""
    return Settings(base, top).values


def _pairs(overrides: Overrides) -> Iterator[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    for text in [overrides] if isinstance(overrides, str) else overrides or ():
        key, equals, value = str(text).partition("=")
        if not equals or not key.strip():
            raise UserError(f"{text!r} is not an override; write KEY=VALUE, such as algorithm.lr=3e-4")
        yield key.strip(), yaml_text.parse(value, f"override {key}")[0]


def _steps(key: str) -> list[str | int]:
    return [int(step) if step.isdecimal() else step for step in str(key).replace("[", ".").replace("]", "").split(".")]


def _setting_of(key: str) -> str:
    """Gives the list that the key lies in, or else the key without its `type`."""
    return re.sub(r"(\[|\.\d).*|\.type$", "", key)


def _leaf_keys(key: str, value: Any) -> list[str]:
    if isinstance(value, dict) and value:
        return [leaf for name, inner in value.items() for leaf in _leaf_keys(join_key(key, name), inner)]
    return [key]


def _plain(key: str, value: Any) -> Any:
    """Copies a value into the types that YAML holds, so that a resumed run reads the same value."""
    if isinstance(value, Mapping):
        return {name: _plain(join_key(key, name), inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(f"{key}[{index}]", inner) for index, inner in enumerate(value)]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    steps = _steps(key)
    if "kwargs" in steps:  # The user's code gets these as they stand, so a name could not take an object's place.
        remedy = "give a plain value, or bind it with functools.partial"
    elif callable(value) and steps[-1] not in ("env", "id"):
        return reference_to(value)
    elif steps[-1] in ("env", "id", "factory"):
        remedy = "give the environment's class, or a function that builds one, as env.factory"
    else:
        remedy = "give its class, or pass it as callbacks=[...]" if "callbacks" in steps else "give a plain value"
    raise ConfigError(key, f"a {type(value).__name__} cannot be saved in config.yaml; {remedy}")
