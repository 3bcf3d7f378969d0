"""An MLP policy as one C# file that needs nothing but the base library."""

import re
import textwrap
from importlib.resources import files

import jinja2
import numpy as np

from rlrun.errors import UserError
from rlrun.networks.network import Network
from rlrun.policy.decoding import decodings, result_parts
from rlrun.policy.operations import Operations
from rlrun.records import Array
from rlrun.spaces.task import TaskSpec

_TEMPLATE = files("rlrun.policy").joinpath("policy.cs.jinja").read_text(encoding="utf-8")


def csharp_source(network: Network, file_stem: str, duties: dict[str, str]) -> tuple[str, list[str]]:
    """Gives the source and the signatures of its public methods."""
    if network.task.observation.kind == "frames":
        raise UserError("C# export is for MLP policies, and this one has convolutions; export it as FILE.onnx")
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["array"] = _array
    name = _class_name(file_stem)
    source = environment.from_string(_TEMPLATE).render(
        name=name,
        task=network.task,
        layout=network.layout,
        memory_size=network.config.carry_width,
        duties=duties,
        decodings=decodings(network.task),
        results=_results(network.task),
        networks=[Operations(member) for member in network.q_networks],
    )
    return source, [f"{name}.{call}" for call in re.findall(r"\n +public static .*?[^ ,] (\w+\(.*\))", source)]


def _results(task: TaskSpec) -> list[tuple[str, str]]:
    """Gives the type of each part of the action, and the expression that takes it from the array `numbers`."""
    results = []
    start = 0
    for part in result_parts(task):
        kind = "int" if part.is_whole else "double" if part.dtype == "float64" else "float"
        if part.shape:
            own = f"Slice(numbers, {start}, {part.dimensions})"
            results.append((f"{kind}[]", f"Array.ConvertAll({own}, number => ({kind})number)"))
        else:
            results.append((kind, f"({kind})numbers[{start}]"))
        start += part.dimensions
    return results


def _class_name(file_stem: str) -> str:
    """Gives the stem in Pascal case, which is never a keyword, and with a prefix if the template uses that name."""
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", file_stem))
    return name if name[:1].isalpha() and not re.search(rf"\b{name}\b", _TEMPLATE) else f"Policy{name}"


def _array(values: Array | tuple[int, ...]) -> str:
    """Writes an array's literal. NumPy prints the fewest digits that give the same float back."""
    values = np.asarray(values)
    kind, suffix = {"float32": ("float", "f"), "float64": ("double", "")}.get(values.dtype.name, ("int", ""))
    digits = textwrap.fill(", ".join(f"{value!s}{suffix}" for value in values), 108, break_on_hyphens=False)
    return f"new {kind}[] {{\n{textwrap.indent(digits, ' ' * 12)} }}"
