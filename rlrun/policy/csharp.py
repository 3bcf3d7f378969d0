"""An MLP policy as one C# file that needs nothing but the base library."""

import re
import textwrap
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Any

import jinja2
import torch
from torch import Tensor

from rlrun.errors import UserError
from rlrun.networks.codes import LARGEST_REST
from rlrun.networks.dense import LAYER_NORM_EPS
from rlrun.networks.network import Network, QNetwork, mean_of
from rlrun.policy.duties import callers_duties

_TEMPLATE = files("rlrun.policy").joinpath("policy.cs.jinja").read_text(encoding="utf-8")


def csharp_source(network: Network, file_stem: str) -> tuple[str, list[str]]:
    """Gives the source and the signatures of its public methods. The user's text is made safe first."""
    task = network.task
    if task.observation.kind == "frames":
        raise UserError("C# export is for MLP policies, and this one has convolutions; export it as FILE.onnx")
    values: dict[str, Any]
    if task.id_bits:
        *hidden, last = network.q_networks[0].head.layers
        mean_of_atoms = _layer(last, lambda outputs: outputs.mean(dim=1, keepdim=True))
        values = {"scorer": network.q_networks[0], "layers": [*map(_layer, hidden), mean_of_atoms]}
    else:
        values = {"members": [_mlp(member) for member in network.q_networks]}
        values["codes"] = network.q_networks[0].torso.codes
        values["largest_rest"] = LARGEST_REST
    values["cores"] = [member.core for member in network.q_networks if network.config.carry_width]
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"floats": _floats, "ints": _ints}
    name = _class_name(file_stem)
    values |= {"eps": LAYER_NORM_EPS, "limits": network.q_networks[0].torso.standardizer.limits}
    values["notes"] = [f"{about}: {text}" for about, text in callers_duties(task).items()]
    source = environment.from_string(_TEMPLATE).render(
        name=name, task=task, layout=network.layout, activation=network.config.activation, **values
    )
    return source, [f"{name}.{call}" for call in re.findall(r"\n +public static \S+ (\w+\(.*\))", source)]


def _class_name(file_stem: str) -> str:
    """A capital first letter keeps the name from being a keyword. It must not name anything in the class either."""
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", file_stem))
    return name if name[:1].isalpha() and not re.search(rf"\b{name}\b", _TEMPLATE) else f"Policy{name}"


def _mlp(network: QNetwork) -> dict[str, Any]:
    """Dueling, the mean of quantiles and the values' unit are linear, and join the last layer. Noise is left out."""
    torso, head, fitted = network.torso, network.head, network.torso.standardizer
    layers = [
        *map(_layer, torso.layers),
        _layer(head.layer, lambda outputs: mean_of(head.values_of(outputs)) * head.value_unit),
    ]
    is_scaled = network.task.observation.kind == "vector"
    inputs = len(layers[0]["weight"]) if torso.layers else torso.outputs
    shift, scale = (fitted.shift, fitted.scale) if is_scaled else (torch.zeros(inputs), torch.ones(inputs))
    return {"shift": shift, "scale": scale, "layers": layers}


def _layer(dense: Any, then: Callable[[Tensor], Tensor] = lambda outputs: outputs) -> dict[str, Any]:
    return {"weight": then(dense.weight), "bias": then(dense.bias[None]), "norm": dense.norm}


def _floats(values: Tensor) -> str:
    """NumPy prints the fewest digits that give the same float32 back."""
    return _array("float", (f"{value!s}f" for value in values.detach().flatten().numpy()))


def _ints(values: Iterable[int]) -> str:
    return _array("int", map(str, values))


def _array(kind: str, entries: Iterable[str]) -> str:
    digits = ", ".join(entries)
    return f"new {kind}[] {{\n" + textwrap.indent(textwrap.fill(digits, 108, break_on_hyphens=False), " " * 12) + " }"
