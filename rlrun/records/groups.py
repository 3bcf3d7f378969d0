"""The returns of single sides and agents. Each has a flat key, `group.name`, and in JSON a group is an object."""

from collections.abc import Mapping
from typing import Any

SIDE_RETURNS, AGENT_RETURNS = RETURN_GROUPS = ("side_returns", "agent_returns")


def key_in(group: str, name: str) -> str:
    return f"{group}.{name}"


def is_grouped(key: str) -> bool:
    return key.partition(".")[0].removeprefix("eval_") in RETURN_GROUPS


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Gathers the keys of each group, and of each group's `eval_` form, in an object."""
    row: dict[str, Any] = {}
    for key, value in flat.items():
        if is_grouped(key):
            group, _, name = key.partition(".")
            row.setdefault(group, {})[name] = value
        else:
            row[key] = value
    return row


def flattened(row: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `nested`."""
    flat: dict[str, Any] = {}
    for key, value in row.items():
        flat |= {key_in(key, name): own for name, own in value.items()} if isinstance(value, dict) else {key: value}
    return flat
