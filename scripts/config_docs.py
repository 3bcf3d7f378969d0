"""Writes docs/config.md's tables and the JSON Schema from rlrun/config/schema.py. A test checks that both are fresh."""

import ast
import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from rlrun.config import schema
from rlrun.config.source import JSON_SCHEMA

PAGE = Path(__file__).parent.parent / "docs" / "config.md"
MARK = "<!-- `make docs` writes the rest from rlrun/config/schema.py. -->\n"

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
            if "Default: " in fields[field] or isinstance(entry.get("default"), dict):
                entry.pop("default", None)
        if name not in ("Config", "DataConfig"):  # a heading whose keys are all commented out
            document["$defs"][name]["type"] = ["object", "null"]
    document["$defs"]["EvalConfig"]["properties"]["env"]["anyOf"] = [{"$ref": "#/$defs/EnvConfig"}, {"type": "null"}]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **document}


def table(section: Any, prefix: str, help_texts: Meanings) -> str:
    rows = ["| key | default | meaning |", "|---|---|---|"]
    for field in msgspec.structs.fields(section):
        if prefix or _class_name(field.name) not in help_texts:  # a section has a table of its own
            meaning, _, default = help_texts[section.__name__][field.name].partition(" Default: ")
            rows.append(f"| `{prefix}{field.name}` | {default or _default(field)} | {meaning} |")
    return "\n".join(rows) + "\n"


def _class_name(section: str) -> str:
    return section.title().replace("_", "") + "Config"


def _default(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    if type(value) in (int, float):
        return f"{value:,g}"
    return f"`{value}`" if isinstance(value, str) else json.dumps(value)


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
