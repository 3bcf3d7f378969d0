"""The one description of an exported policy: a function made of the primitives in `source/primitives.py`.

Each language's template spells those primitives, and wraps the function as `score`, `choose`, `probabilities` and
`sample`.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rlrun.networks.dense import Dense
from rlrun.networks.network import Network, QNetwork
from rlrun.policy.source import layers
from rlrun.policy.source.arguments import Arguments, given_width, require_room
from rlrun.policy.source.choosing import Result, score_or_choose
from rlrun.policy.source.images import image_features
from rlrun.policy.source.primitives import Code, Expression, Index, View, call, expression_of, named
from rlrun.policy.source.sampling import Best, Sampling
from rlrun.records import Array
from rlrun.spaces.observations import Part

RETURNED = "result"
"""The int that the function returns: the number of scores, the action, or the chosen id's place in the list."""


class Description(NamedTuple):
    given: Arguments
    code: Code
    constants: dict[str, Array]
    result: Result | None
    sizes: dict[str, int]
    """The lengths of the caller's arrays, by their public names."""


def describe(network: Network) -> Description:
    """Separate networks have the same statements, so their weights are joined, and `agent` selects among them."""
    given = Arguments(network)
    members = network.q_networks
    codes = [_Operations(member, given, given.agent if len(members) > 1 else 0).code for member in members]
    weights = {name: np.concatenate([code.weights[name] for code in codes]) for name in codes[0].weights}
    result = Result.of(network.task)
    sizes = {f"{given.name}_width": given.observation.size}
    if given.memory.size:
        sizes["memory_size"] = given.memory.size
    if isinstance(given.most_scores, int):
        sizes["score_count"] = given.most_scores
    if result:
        sizes["action_width"] = result.size
    return Description(given, codes[0], codes[0].tables | weights, result, sizes)


class _Operations:
    """Those of one network, without noise. Its values are in units of the shaped reward."""

    def __init__(self, network: QNetwork, given: Arguments, index: Index) -> None:
        self.code = code = Code(index)
        self._network = network
        self._given = given
        self._observation = network.task.observation
        self._returned = named(RETURNED, "int")
        self._next_memory: View | None = None
        inputs = self._inputs(given.check(code))
        if network.task.values_rows:
            self._score_or_choose_candidates(inputs)
        else:
            score_or_choose(code, network.task, given, self._values_of_actions(inputs), self._returned)
        if self._next_memory:  # This comes last, so that a call that fails leaves the memory as it was.
            layers.copy(code, given.memory, self._next_memory)

    def _inputs(self, width: Index) -> View:
        """Gives the first layer's inputs: each image's features, each set's, and then the other numbers."""
        code, given = self.code, self._given
        torso: Any = self._network.torso
        stack = self._network.layout.stack
        numbers = self._numbers(width)
        starts = [start for part, start in self._starts() if part.is_frame]
        features = [
            image_features(code, given.observation.part(start, 0), given.frame_width, stack, encoder)
            for start, encoder in zip(starts, torso.encoders, strict=True)
        ]
        features += [self._set_features(index, numbers) for index in range(len(given.sets))]
        features += [numbers] if numbers else []
        if len(features) == 1:
            return features[0]
        joined = code.buffer("joined", torso.first_inputs)
        start = 0
        for own in features:
            layers.copy(code, joined.part(start, own.size), own)
            start += own.size
        return joined

    def _starts(self) -> Iterator[tuple[Part, int]]:
        """Yields each part of the observation with its place in one frame."""
        start = 0
        for part in self._observation.parts:
            yield part, start
            start += given_width(part)

    def _numbers(self, width: Index) -> View | None:
        """Gives what is neither an image nor a set, standardized and with its codes one-hot."""
        code, torso = self.code, self._network.torso
        if not (stored := self._stored_numbers(width)):
            return None
        numbers = code.buffer("inputs", stored.size + torso.codes.added_inputs) if torso.codes else stored
        if self._network.config.standardize and self._observation.kind != "index":
            layers.standardize(code, numbers.part(0, stored.size), stored, torso.standardizer)
        elif torso.codes:
            layers.copy(code, numbers.part(0, stored.size), stored)
        if torso.codes:
            layers.one_hot_codes(code, numbers, stored, torso.codes)
        return numbers

    def _stored_numbers(self, width: Index) -> View | None:
        """Lays them out as `InputLayout` says. `width` is the number of values that the caller gave."""
        code, given, layout = self.code, self._given, self._network.layout
        parts = [(part, start) for part, start in self._starts() if not (part.is_frame or part.rows)]
        frame_width = sum(part.width for part, _ in parts)
        if not (size := layout.row_width(frame_width)):
            return None
        stored = code.buffer("stored", size)
        if given.takes_index or given.may_be_short or layout.flag_width:
            layers.fill(code, stored)
        if given.takes_index:
            with code.when(given.observation.is_missing):
                code.set(stored[given.index - self._observation.parts[0].starts[0]], 1.0)
        if frame_width == given.frame_width:
            with code.when(given.observation.is_given if given.takes_index else None):
                for i in code.loop(width):
                    code.set(stored[i], given.observation[i])
        elif parts:
            for age in code.loop(layout.stack):
                place = age * frame_width
                for part, start in parts:
                    own = given.observation.part(age * given.frame_width + start, part.width)
                    layers.copy(code, stored.part(place, part.width), own)
                    place += part.width
        flags = stored.part(layout.stack * frame_width, layout.flag_width)
        if layout.agent_id_width:
            code.set(flags[given.agent], 1.0)
        if layout.last_action_width:
            with code.when(given.last_action >= 0):
                code.set(flags[layout.agent_id_width + given.last_action], 1.0)
        return stored

    def _set_features(self, index: int, numbers: View | None) -> View:
        """Gives the mean of the rows' features, their maximum, and log(1 + the number of rows)."""
        code = self.code
        encoder = self._network.torso.set_encoders[index]
        context = layers.dense(code, numbers, encoder.from_context) if numbers and encoder.from_context else None
        pooled = code.buffer("pooled", encoder.outputs)
        means, highest = pooled.row(0, encoder.width), pooled.row(1, encoder.width)
        layers.fill(code, pooled)
        count = code.variable("count", 0.0)
        for _, row in self._present_rows(index):
            units = layers.dense(code, row, encoder.from_row)
            if context:
                layers.add(code, units, context)
            layers.layer_norm(code, units, encoder.norm)
            layers.activate(code, units, "relu")
            units = layers.dense(code, units, encoder.layer)
            for i in code.loop(encoder.width):
                with code.when(units[i] > 0):
                    code.add(means[i], units[i])
                    code.set(highest[i], call("max", highest[i], units[i]))
            code.add(count, 1)
        for i in code.loop(encoder.width):
            code.set(means[i], means[i] / call("max", count, 1.0))
        code.set(pooled[2 * encoder.width], call("log", count + 1))
        return pooled

    def _present_rows(self, index: int) -> Iterator[tuple[Index, View]]:
        """Loops over a set's rows, each with its place and standardized. In a Box, rows of zeros are absent."""
        code, part = self.code, self._observation.sets[index]
        for place in code.loop(self._given.row_counts[index]):
            given = self._given.sets[index].row(place, part.row_width)
            is_present = None
            if part.rows and part.rows.form == "box":
                size = code.variable("size", 0.0)
                for i in code.loop(given.size):
                    code.add(size, call("abs", given[i]))
                is_present = size > 0
            with code.when(is_present):
                row = code.buffer("row", given.size)
                layers.standardize(code, row, given, self._network.torso.set_encoders[index].standardizer)
                yield place, row

    def _values_of_actions(self, values: View) -> View:
        network = self._network
        for layer in network.torso.layers:
            values = self._activated(self._dense(values, layer))
        if network.config.carry_width:
            values = self._activated(self._core(values))
        return self._expected(self._last_layer(values, network.head.layer, network.head.values_of))

    def _score_or_choose_candidates(self, inputs: View) -> None:
        """Values one id or row at a time, so that their number needs no buffer."""
        code, given, network = self.code, self._given, self._network
        picked = self._observation.picked
        count = given.row_counts[self._observation.picked_index] if picked else given.id_count
        features = self._activated(self._dense(inputs, network.torso.layers[0]))
        features = self._core(features) if given.memory.size else self._dense(features, network.torso.layers[1])
        with code.when(given.scores.is_given):
            require_room(code, given.scores, "the array of scores", count)
            for place in code.loop(count):
                code.set(given.scores[place], -np.inf)

        best = Best(code)
        if not network.config.dueling:
            for place, outputs in self._outputs_of_candidates(features):
                self._offer(best, place, outputs)
        elif network.head.kind.takes_softmax:
            self._offer_with_baseline_first(best, features)
        else:
            self._offer_with_baseline_last(best, features, count)

        code.set(self._returned, count)
        with code.when(given.uses_mask):
            best.require_any()
        with code.when(given.uses_skill):
            code.set(best.value, given.scores[best.index])  # A baseline may have moved it.
            Sampling(code, given).apply(best, given.scores, count, self._is_legal_candidate)
        with code.when(given.wants_action):
            code.set(self._returned, best.index + (network.task.members[0].action.starts[0] if picked else 0))

    def _is_legal_candidate(self, place: Index) -> Expression:
        is_present = self._given.scores[place] > -np.inf
        return is_present & self._given.allows(place) if self._observation.picked else is_present

    def _offer_with_baseline_first(self, best: Best, features: View) -> None:
        """Before a softmax the baseline can change the choice, so a first pass over the candidates finds it."""
        baseline = _Baseline(self.code, self._state_value(features))
        for turn in self.code.loop(2):
            for place, outputs in self._outputs_of_candidates(features):
                with self.code.when(expression_of(turn).equals(0)):
                    baseline.take_in(outputs)
                with self.code.when(expression_of(turn).equals(1)):
                    baseline.add_to(outputs)
                    self._offer(best, place, outputs)

    def _offer_with_baseline_last(self, best: Best, features: View, count: Index) -> None:
        """The baseline moves all values alike, so only the scores need it."""
        baseline = _Baseline(self.code, self._state_value(features))
        for place, outputs in self._outputs_of_candidates(features):
            baseline.take_in(outputs)
            self._offer(best, place, outputs)
        with self.code.when(self._given.scores.is_given):
            for place in self.code.loop(count):
                baseline.add_to(self._given.scores.part(place, 1))

    def _offer(self, best: Best, place: Index, outputs: View) -> None:
        code, given = self.code, self._given
        value = self._expected(outputs)[0]
        with code.when(given.scores.is_given):
            code.set(given.scores[place], value)
        if self._observation.picked:
            given.check_mask(code, place + 1)
        with code.when(given.allows(place) if self._observation.picked else None):
            best.offer(place, value)

    def _outputs_of_candidates(self, features: View) -> Iterator[tuple[Index, View]]:
        code, head = self.code, self._network.head
        for place, values in self._first_layer_of_candidates():
            layers.add(code, values, features)
            layers.layer_norm(code, values, head.norm)
            for layer in head.layers[:-1]:
                values = self._dense(self._activated(values), layer)
            yield place, self._last_layer(self._activated(values), head.layer)

    def _first_layer_of_candidates(self) -> Iterator[tuple[Index, View]]:
        code, head = self.code, self._network.head
        if self._observation.picked:
            for place, row in self._present_rows(self._observation.picked_index):
                yield place, self._dense(row, head.from_id)
            return
        bits = code.table("bits", head.bits_in_use)
        signs = code.buffer("signs", bits.size)
        for place in code.loop(self._given.id_count):
            code.id_bits(signs, self._given.ids[place], bits)
            yield place, layers.affine(code, signs, head.from_id.weight[head.bit_masks != 0], head.from_id.bias)

    def _state_value(self, features: View) -> View:
        layers.copy(self.code, own := self.code.buffer("layer", features.size), features)
        return self._last_layer(self._activated(own), self._network.head.state_value)

    def _core(self, features: View) -> View:
        outputs, self._next_memory = layers.gru(self.code, features, self._given.memory, self._network.core)
        return outputs

    def _last_layer(self, values: View, layer: Dense, atoms_of: Callable[[Tensor], Tensor] = lambda rows: rows) -> View:
        """Folds all that is linear into the weights: `atoms_of`, and unless it takes a softmax the expectation."""
        head = self._network.head
        matrix, bias = atoms_of(layers.matrix_of(layer)), atoms_of(layer.bias[None])
        if not head.kind.takes_softmax:
            matrix, bias = head.q_of(matrix), head.q_of(bias)
        return layers.affine(self.code, values, matrix, bias)

    def _expected(self, outputs: View) -> View:
        head = self._network.head
        if not head.kind.takes_softmax:
            return outputs
        support = layers.weight_of(self.code, "support", head.kind.support * head.value_unit)
        return layers.expectations(self.code, outputs, support)

    def _dense(self, values: View, layer: Any) -> View:
        return layers.dense(self.code, values, layer)

    def _activated(self, values: View) -> View:
        layers.activate(self.code, values, self._network.config.activation)
        return values


class _Baseline:
    """What dueling adds to each candidate's outputs: the state's value, less the candidates' mean."""

    def __init__(self, code: Code, state_value: View) -> None:
        self._code = code
        self._state_value = state_value
        self._sums = code.buffer("sums", state_value.size)
        layers.fill(code, self._sums)
        self._count = code.variable("count", 0.0)

    def take_in(self, outputs: View) -> None:
        layers.add(self._code, self._sums, outputs)
        self._code.add(self._count, 1)

    def add_to(self, outputs: View) -> None:
        for i in self._code.loop(outputs.size):
            self._code.add(outputs[i], self._state_value[i] - self._sums[i] / call("max", self._count, 1.0))
