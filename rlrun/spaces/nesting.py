"""Values at their paths in nested dicts and tuples, as in Gymnasium's Dict and Tuple spaces."""

from typing import Any

Keys = tuple[str | int, ...]


def nest(leaves: list[tuple[Keys, Any]]) -> Any:
    """Puts values at their paths, in dicts and tuples."""
    if not leaves[0][0]:
        return leaves[0][1]
    keys = dict.fromkeys(path[0] for path, _ in leaves)
    nested = {key: nest([(path[1:], value) for path, value in leaves if path[0] == key]) for key in keys}
    return tuple(nested.values()) if all(isinstance(key, int) for key in keys) else nested


def subscripts(path: Keys) -> str:
    return "".join(f"[{key!r}]" for key in path)
