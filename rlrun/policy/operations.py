"""A policy as a short list of plain operations on flat arrays of floats. Each exported language is a template over it.

The inputs are `observation`, and where they apply `agent`, `lastAction`, `memory`, the list of ids `actions`, and each
set's rows, end to end, as `set0`, `set1` and so on. No operation changes its arguments.

| operation | gives |
|---|---|
| `OneHot(index, width)` | Zeros with a 1 at `index`, unless that is negative. |
| `Join(first, second)` | Both, end to end. |
| `Add(values, row)` | `values` with `row` added to each of its rows. |
| `Center(values, width)` | The rows of `width` values, less their mean row. |
| `Standardize(values, shift, scale, limits)` | What `networks/standardizer.py` gives. |
| `Codes(stored, scaled, firsts, counts, guessed, width, largest_rest)` | What `networks/codes.py` gives. |
| `Affine(values, weight, bias)` | `values @ weight + bias`. The weight has a row for each input. |
| `LayerNorm(values, gain, bias, eps)` | `(values - mean) / sqrt(variance + eps) * gain + bias`. |
| `Relu(values)`, `Tanh(values)`, `Silu(values)` | That activation. |
| `Gru(gates, carried, memory)` | The next memory. The first two hold the reset gate, update gate and candidate. |
| `Expectation(logits, support)` | For each row of logits, the dot product of its softmax with `support`. |
| `IdBits(id, bits)` | -1 or 1 for each of these bits of the id. |
| `Present(rows, width)` | The rows of `width` values that are not all zeros. |
| `Spread(values, rows, width)` | A value for each row: the next of `values`, or -inf for a row of zeros. |
| `Pool(values, width)` | The mean row, the highest of each column or 0, and log(1 + the number of rows). |
| `ForEachRow(rows, width, outputs)` | As `ForEachId`, with a `body` that runs once for each `row`. |
| `ForEachId(actions, width)` | The last results of its `body`, end to end. That runs once for each `id`. |
"""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from rlrun.networks.codes import LARGEST_REST
from rlrun.networks.dense import Dense
from rlrun.networks.network import QNetwork
from rlrun.records import Array
from rlrun.spaces.observations import Part


class Operation(NamedTuple):
    name: str
    result: str
    arguments: tuple[str | int | float | Array, ...]
    """A string names an input or an earlier result. Arrays are flat, of float32 or of whole numbers."""
    body: tuple["Operation", ...] = ()


class Operations:
    """Those of one network, without noise. The last result is the Q-values, in units of the shaped reward."""

    def __init__(self, network: QNetwork) -> None:
        self.steps: list[Operation] = []
        self.next_memory: str | None = None
        self._network = network
        self._numbers = count()
        self._activation = network.config.activation.capitalize()
        head = network.head
        observation = network.task.observation
        self._sets = [self._present(f"set{index}", part) for index, part in enumerate(observation.sets)]
        inputs = self._with_sets(self._inputs())
        outputs = self._values_of_candidates(inputs) if network.task.values_rows else self._values_of_actions(inputs)
        if head.kind.takes_softmax:
            outputs = self._add("Expectation", outputs, head.kind.support * head.value_unit)
        if (picked := observation.picked) and _drops_zeros(picked):
            self._add("Spread", outputs, f"set{observation.picked_index}", picked.row_width)

    def _present(self, rows: str, part: Part) -> str:
        return self._add("Present", rows, part.row_width) if _drops_zeros(part) else rows

    def _with_sets(self, numbers: str) -> str:
        """Puts each set's pooled features before the other numbers."""
        joined = numbers
        for index, encoder in reversed(list(enumerate(self._network.torso.set_encoders))):
            context = self._dense(encoder.from_context, numbers) if encoder.from_context else None
            first = len(self.steps)
            units = self._dense(encoder.from_row, self._standardized_row(index))
            units = self._add("Add", units, context) if context else units
            self._add("Relu", self._dense(encoder.layer, self._add("Relu", self._layer_norm(encoder.norm, units))))
            pooled = self._add("Pool", self._for_each_row(index, encoder.width, first), encoder.width)
            joined = self._add("Join", pooled, joined)
        return joined

    def _standardized_row(self, index: int) -> str:
        fitted = self._network.torso.set_encoders[index].standardizer
        return self._add("Standardize", "row", fitted.shift, fitted.scale, fitted.limits)

    def _for_each_row(self, index: int, outputs: int, first: int) -> str:
        width = self._network.task.observation.sets[index].row_width
        return self._add("ForEachRow", self._sets[index], width, outputs, body=self._taken_from(first))

    def _taken_from(self, first: int) -> tuple[Operation, ...]:
        """Removes the steps from `first` on, and gives them as a loop's body."""
        body = tuple(self.steps[first:])
        del self.steps[first:]
        return body

    def _inputs(self) -> str:
        network = self._network
        stored = "observation"
        for name, width in (("agent", network.layout.agent_id_width), ("lastAction", network.layout.last_action_width)):
            if width:
                stored = self._add("Join", stored, self._add("OneHot", name, width))
        scaled = stored
        fitted = network.torso.standardizer
        if network.config.standardize and network.task.observation.kind == "vector" and len(fitted.shift):
            scaled = self._add("Standardize", stored, fitted.shift, fitted.scale, fitted.limits)
        if codes := network.torso.codes:
            width = len(codes.sizes) + codes.added_inputs
            ranges = (codes.firsts, codes.sizes, codes.guessed.astype(int))
            return self._add("Codes", stored, scaled, *ranges, width, LARGEST_REST)
        return scaled

    def _values_of_actions(self, values: str) -> str:
        network = self._network
        for layer in network.torso.layers:
            values = self._add(self._activation, self._dense(layer, values))
        if network.config.carry_width:
            values = self._add(self._activation, self._core(values))
        return self._last_layer(network.head.layer, values, network.head.values_of)

    def _values_of_candidates(self, state: str) -> str:
        layers = self._network.torso.layers
        head = self._network.head
        features = self._add(self._activation, self._dense(layers[0], state))
        features = self._core(features) if self._network.config.carry_width else self._dense(layers[1], features)

        first = len(self.steps)
        observation = self._network.task.observation
        if observation.picked:
            values = self._dense(head.from_id, self._standardized_row(observation.picked_index))
        else:
            bits = self._add("IdBits", "id", np.array(head.bits_in_use))
            values = self._add("Affine", bits, head.from_id.weight[head.bit_masks != 0], head.from_id.bias)
        values = self._layer_norm(head.norm, self._add("Add", values, features))
        for layer in head.layers[:-1]:
            values = self._dense(layer, self._add(self._activation, values))
        self._last_layer(head.layer, self._add(self._activation, values))
        width = head.kind.atoms if head.kind.takes_softmax else 1
        if observation.picked:
            outputs = self._for_each_row(observation.picked_index, width, first)
        else:
            outputs = self._add("ForEachId", "actions", width, body=self._taken_from(first))

        if not self._network.config.dueling:
            return outputs
        state_value = self._last_layer(head.state_value, self._add(self._activation, features))
        return self._add("Add", self._add("Center", outputs, width), state_value)

    def _core(self, features: str) -> str:
        core: Any = self._network.core
        gates = self._dense(core.from_input, features)
        self.next_memory = self._add("Gru", gates, self._dense(core.from_carry, "memory"), "memory")
        return self._dense(core.output, self._add("Join", features, self.next_memory))

    def _last_layer(self, layer: Dense, values: str, atoms_of: Callable[[Tensor], Tensor] = lambda rows: rows) -> str:
        """Folds all that is linear into the weights: `atoms_of`, and unless it takes a softmax the expectation."""
        head = self._network.head
        weight, bias = atoms_of(layer.weight), atoms_of(layer.bias[None])
        if not head.kind.takes_softmax:
            weight, bias = head.q_of(weight), head.q_of(bias)
        return self._add("Affine", values, weight, bias)

    def _dense(self, layer: Any, values: str) -> str:
        return self._layer_norm(layer.norm, self._add("Affine", values, layer.weight, layer.bias))

    def _layer_norm(self, norm: nn.Module | None, values: str) -> str:
        if not isinstance(norm, nn.LayerNorm):
            return values
        return self._add("LayerNorm", values, norm.weight, norm.bias, norm.eps)

    def _add(self, name: str, *arguments: Any, body: tuple[Operation, ...] = ()) -> str:
        """Appends an operation, and gives the name of its result."""
        result = f"x{next(self._numbers)}"
        plain = tuple(one.detach().flatten().numpy() if isinstance(one, Tensor) else one for one in arguments)
        self.steps.append(Operation(name, result, plain, body))
        return result


def _drops_zeros(part: Part) -> bool:
    return bool(part.rows and part.rows.form == "box")
