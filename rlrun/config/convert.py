"""Converts plain values to the typed schema, and rewords msgspec's errors for users."""

import re
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from rlrun.config.other_names import OTHER_NAMES
from rlrun.config.schema import Config
from rlrun.config.yaml_text import join_key
from rlrun.errors import ConfigError

Typed = TypeVar("Typed")

_TYPE_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "array": "a list",
    "object": "a mapping",
}
_PATTERN_WORDS = {
    "smh": "a duration such as 90, 90s, 10m or 2h",
    "cuda": "auto, cpu, cuda or cuda:N",
    "impala": "auto, impala or module:name",
    "x1f": "a key without commas or quotes",
}


def convert(values: Any, schema: type[Typed], key: str = "") -> Typed:
    try:
        return msgspec.convert(values, schema, strict=False)
    except msgspec.ValidationError as error:
        complaint, _, where = str(error).partition(" - at ")
    path = where.rpartition("$")[2].rstrip("`")
    key = (key + path).lstrip(".")
    value, kinds = _follow(values, inspect.type_info(schema), path)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", complaint, re.DOTALL):
        raise ConfigError(join_key(key, unknown[1]), f"unknown key; {_advice_on_key(unknown[1], kinds)}")
    if missing := re.fullmatch(r"Object missing required field `(.*)`", complaint):
        raise ConfigError(join_key(key, missing[1]), "is required")
    if where.startswith("`key`"):
        raise ConfigError(key, "its keys must be names; put numbers and words such as `on` in quotes")
    got = f"got {'null' if value is None else repr(value)}"
    if choices := [str(choice) for kind in kinds if isinstance(kind, inspect.LiteralType) for choice in kind.values]:
        choices += ["true", "false"] * any(isinstance(kind, inspect.BoolType) for kind in kinds)
        takes_numbers = any(isinstance(kind, inspect.IntType | inspect.FloatType) for kind in kinds)
        if not takes_numbers:
            raise ConfigError(key, f"{got}; {_advice(str(value), choices)}")
        if isinstance(value, str):
            raise ConfigError(key, f"expected a number or {' or '.join(choices)}, {got}")
    raise ConfigError(key, f"{_expectation(complaint)}, {got}")


def _follow(value: Any, kind: inspect.Type, path: str) -> tuple[Any, list[inspect.Type]]:
    """The value at a msgspec path, and the types that the schema allows there."""
    kinds = _alternatives(kind, value)
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        value = value[name or int(index)]
        structs = [kind for kind in kinds if isinstance(kind, inspect.StructType)]
        if tags := [struct.tag for struct in structs if struct.tag_field == name]:
            return value, [inspect.LiteralType(tuple(map(str, tags)))]
        inner = [field.type for struct in structs for field in struct.fields if field.name == name]
        inner += [kind.item_type for kind in kinds if index and isinstance(kind, inspect.VarTupleType)]
        kinds = [alternative for kind in inner for alternative in _alternatives(kind, value)]
    return value, kinds


def _alternatives(kind: inspect.Type, value: Any) -> list[inspect.Type]:
    kinds = list(kind.types) if isinstance(kind, inspect.UnionType) else [kind]
    tag = value.get("type") if isinstance(value, dict) else None
    return [kind for kind in kinds if tag and getattr(kind, "tag", None) == tag] or kinds


def _advice_on_key(name: str, kinds: list[inspect.Type]) -> str:
    known = [field.name for kind in kinds if isinstance(kind, inspect.StructType) for field in kind.fields]
    elsewhere = [
        f"{section.name}.{name}"
        for section in msgspec.structs.fields(Config)
        if name in getattr(section.type, "__struct_fields__", ())
    ]
    if elsewhere:
        return f"did you mean {' or '.join(elsewhere)}?"
    if hint := OTHER_NAMES.get(name.lstrip("-").replace("-", "_")):
        return f"in rlrun, use {hint}"
    return _advice(name, known) if known else "this entry takes no settings"


def _advice(word: str, known: list[str]) -> str:
    if close := get_close_matches(word.lower(), known, n=1):
        return f"did you mean {close[0]}?"
    return f"expected one of {', '.join(known)}"


def _expectation(complaint: str) -> str:
    if "matching regex" in complaint:
        return "expected " + next((words for sign, words in _PATTERN_WORDS.items() if sign in complaint), "module:name")

    def in_words(types: re.Match[str]) -> str:
        return " or ".join(_TYPE_WORDS.get(name, name) for name in types[1].split(" | "))

    return re.sub(r"`(.*?)`", in_words, complaint.partition(", got")[0]).replace("Expected", "expected")
