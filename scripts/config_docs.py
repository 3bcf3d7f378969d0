"""Writes docs/config.md's tables and the JSON Schema from the schema and the table of defaults.

A test checks that both are fresh.
"""

import ast
import json
import re
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from rlrun.config import schema
from rlrun.config.defaults import PROFILES
from rlrun.config.facts import Taken
from rlrun.config.settings import JSON_SCHEMA
from rlrun.store.migrations import FORMAT_VERSION

PAGE = Path(__file__).parent.parent / "docs" / "config.md"
MARK = "<!-- `make docs` writes the rest from rlrun/config/schema.py and defaults.py. -->\n"

Meanings = dict[str, dict[str, str]]  # by class and field


def meanings() -> Meanings:
    """Python keeps no docstrings of fields, so they are read from the source."""
    classes = [node for node in ast.parse(Path(schema.__file__).read_bytes()).body if isinstance(node, ast.ClassDef)]
    return {
        node.name: {
            field.target.id: " ".join(text.value.value.split())
            for field, text in pairwise(node.body)
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
        }
        for node in classes
        if node.name.endswith("Config")
    }


def json_schema(help_texts: Meanings) -> dict[str, Any]:
    document = msgspec.json.schema(schema.Config)
    for name, fields in help_texts.items():
        for field, entry in document["$defs"][name]["properties"].items():
            entry["description"] = re.sub(r"\[(.*?)\]\(\S+\)", r"\1", fields[field])
            key = _key_of(name, field)
            if (_class_name(key) not in help_texts and _exceptions(key)) or isinstance(entry.get("default"), dict):
                entry.pop("default", None)
        if name not in ("Config", "DataConfig"):  # a heading whose keys are all commented out
            document["$defs"][name]["type"] = ["object", "null"]
    document["$defs"]["EvalConfig"]["properties"]["env"]["anyOf"] = [{"$ref": "#/$defs/EnvConfig"}, {"type": "null"}]
    stated = "The format of the run folder that rlrun wrote this file for. Leave it out of your own configs."
    properties = document["$defs"]["Config"]["properties"]
    properties["format"] = {"type": "integer", "minimum": 1, "maximum": FORMAT_VERSION, "description": stated}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **document}


def table(section: Any, prefix: str, help_texts: Meanings) -> str:
    rows = ["| key | default | meaning |", "|---|---|---|"]
    for field in msgspec.structs.fields(section):
        if prefix or _class_name(field.name) not in help_texts:  # a section has a table of its own
            key, meaning = prefix + field.name, help_texts[section.__name__][field.name]
            rows.append(f"| `{key}` | {_default(key, field)} | {meaning} |")
    return "\n".join(rows) + "\n"


def _class_name(section: str) -> str:
    return section.title().replace("_", "") + "Config"


def _key_of(class_name: str, field: str) -> str:
    section = re.sub(r"\B[A-Z]", r"_\g<0>", class_name.removesuffix("Config")).lower()
    return f"{section}.{field}".lstrip(".")


def _default(key: str, field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    if isinstance(value, schema.Schedule):
        value = {"start": value.start, "end": value.end, "share": value.share}
    return "<br>".join([_shown(msgspec.to_builtins(value)), *_exceptions(key)])


def _exceptions(key: str) -> list[str]:
    """Gives a line for each profile that sets the key or a part of it, in the table's order."""
    lines = []
    for profile in filter(attrgetter("name"), PROFILES):
        own = {name: value for name, value in profile.values.items() if name == key or name.startswith(f"{key}.")}
        if own:
            value = own[key] if key in own else {name.rpartition(".")[2]: part for name, part in own.items()}
            lines.append(f"{profile.name}: {_shown(value)}")
    return lines


def _shown(value: Any) -> str:
    if isinstance(value, Taken):
        return value.words
    return f"{value:,g}" if type(value) in (int, float) else f"`{_as_yaml(value)}`"


def _as_yaml(value: Any) -> str:
    if isinstance(value, Taken):
        return value.words
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_as_yaml(part)}" for name, part in value.items() if part is not None) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_yaml, value)) + "]"
    return f"{value:g}" if type(value) is float else value if isinstance(value, str) else json.dumps(value)


def generate() -> dict[Path, str]:
    help_texts = meanings()
    parts = [PAGE.read_text("utf-8").partition(MARK)[0] + MARK, table(schema.Config, "", help_texts)]
    for name, meaning in help_texts["Config"].items():
        if section := getattr(schema, _class_name(name), None):
            parts += [f"## {name}\n", f"{meaning}\n", table(section, f"{name}.", help_texts)]
    return {
        PAGE: "\n".join(parts),
        JSON_SCHEMA: json.dumps(json_schema(help_texts), indent=1, ensure_ascii=False) + "\n",
    }


if __name__ == "__main__":
    for path, text in generate().items():
        path.write_text(text, encoding="utf-8")
