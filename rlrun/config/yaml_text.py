"""YAML text to plain values and back, with numbers as people write them and the line of every key."""

import re
from typing import Any

import yaml

from rlrun.errors import ConfigError

MAX_VALUES = 100_000
MAX_DEPTH = 32

_TAG = "tag:yaml.org,2002:"
_SPACES = (("\t", "tabs"), ("\xa0", "non-breaking spaces"))
_INT = re.compile(r"^[-+]?[0-9][0-9_]*$")
_FLOAT = re.compile(
    r"^([-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$"
)


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """PyYAML trusts a tag: `!!bool maybe` raises a KeyError, with no line."""
        try:
            return super().construct_object(node, deep)
        except (LookupError, ValueError, AttributeError):
            problem = f"this cannot be read as {node.tag.replace(_TAG, '!!')}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _read_numbers_plainly(dialect: Any) -> None:
    """YAML 1.1 reads 1e-4 as text, 010 as 8, 1:30 as 90 and 2024-01-01 as a date."""
    replaced = {_TAG + name for name in ("int", "float", "timestamp")}
    dialect.yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in replaced]
        for first, resolvers in dialect.yaml_implicit_resolvers.items()
    }
    dialect.add_implicit_resolver(_TAG + "int", _INT, "-+0123456789")
    dialect.add_implicit_resolver(_TAG + "float", _FLOAT, "-+0123456789.")


def _represent_list(dumper: _Dumper, items: Any) -> yaml.Node:
    on_one_line = not any(isinstance(item, dict | list | tuple) for item in items)
    return dumper.represent_sequence(_TAG + "seq", items, flow_style=on_one_line)


_read_numbers_plainly(_Loader)
_read_numbers_plainly(_Dumper)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))
_Dumper.add_representer(list, _represent_list)
_Dumper.add_representer(tuple, _represent_list)


def parse(text: str | bytes, origin: str) -> tuple[Any, dict[str, str]]:
    """The value, and for each key such as `shaping[0].scale` the place where it stands."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None, {}
        places = _places(root, origin)
        return loader.construct_document(root), places
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        written = getattr(error.problem_mark, "buffer", None) or ""
        hints = "".join(f"; it holds {name}, and YAML needs spaces" for char, name in _SPACES if char in written)
        raise ConfigError("", f"not valid YAML: {error.problem}{context}{hints}", origin + line) from None
    except yaml.reader.ReaderError as error:
        raise ConfigError("", f"not UTF-8 text: {error.reason} at position {error.position}", origin) from None
    except ValueError as error:
        raise ConfigError("", f"not valid YAML: {error}", origin) from None
    except RecursionError:
        raise ConfigError("", f"nested more than {MAX_DEPTH} deep", origin) from None


def dump(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def join_key(parent: str, name: object) -> str:
    return f"{parent}.{name}" if parent else str(name)


def _places(root: yaml.Node, origin: str) -> dict[str, str]:
    """Walks through aliases as a reader of the values would, so that their expansion is bounded here."""
    places: dict[str, str] = {}
    pending = [("", root, root, 0)]
    for _ in range(MAX_VALUES):
        if not pending:
            return places
        key, anchor, node, depth = pending.pop()
        place = places[key] = f"{origin}, line {anchor.start_mark.line + 1}"
        if depth > MAX_DEPTH:
            raise ConfigError("", f"nested more than {MAX_DEPTH} deep, or an alias refers to itself", place)
        if node.tag.removeprefix(_TAG) not in ("map", "seq", "str", "int", "float", "bool", "null"):
            raise ConfigError(key, f"the tag {node.tag.replace(_TAG, '!!')} is not allowed; write a plain value", place)
        if isinstance(node, yaml.SequenceNode):
            pending += [(f"{key}[{index}]", item, item, depth + 1) for index, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for name, value in node.value:
                line = name.start_mark.line + 1
                if not isinstance(name, yaml.ScalarNode):
                    raise ConfigError(key, "a key must be a plain name", f"{origin}, line {line}")
                child = join_key(key, name.value)
                if child in lines:
                    raise ConfigError(child, f"given twice, first on line {lines[child]}", f"{origin}, line {line}")
                lines[child] = line
                pending.append((child, name, value, depth + 1))
    raise ConfigError("", f"holds more than {MAX_VALUES:,} values once its aliases are expanded", origin)
