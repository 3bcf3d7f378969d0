"""The torso turns input rows into features: an encoder for each image or set, and then hidden layers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import NetworkConfig
from rlrun.networks.codes import OneHotCodes
from rlrun.networks.convolutions import ImageEncoder
from rlrun.networks.dense import Dense
from rlrun.networks.impala import ImpalaEncoder
from rlrun.networks.outliers import fences
from rlrun.networks.sets import Set, SetEncoder, set_readings
from rlrun.networks.standardizer import Readings, Standardizer, standardizer_for
from rlrun.records import Array
from rlrun.spaces.inputs import InputLayout
from rlrun.spaces.observations import Part
from rlrun.spaces.task import TaskSpec


def input_layout(config: NetworkConfig, task: TaskSpec) -> InputLayout:
    """A shared network gets the agent's index, except with action ids, where the state must say whose turn it is."""
    is_told = config.share and config.agent_index and not task.id_bits
    agent_id_width = len(task.team) if is_told and len(task.team) > 1 else 0
    return InputLayout(config.frame_stack, agent_id_width, task.action.count * bool(config.last_action))


def stored_values(stored: Tensor, part: Part | None = None) -> Tensor:
    """Reads bytes from a row that holds images: in the dtype that `part` was written in, or else as float32."""
    is_bytes = part is not None and part.stored_as == np.uint8
    return stored if is_bytes else stored.clone(memory_format=torch.contiguous_format).view(torch.float32)


class Torso(nn.Module):
    """Has a layer for each of `config.hidden`, each followed by its entry of `activations`."""

    def __init__(
        self,
        config: NetworkConfig,
        task: TaskSpec,
        activations: Sequence[Callable[[Tensor], Tensor]],
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self._config = config
        self._activations = activations
        self._layout = input_layout(config, task)
        self.observation = observation = task.observation
        self._kind = observation.kind
        flag_width = self._layout.flag_width
        self._vector_width = sum(part.width for part in observation.vector_parts)
        scaled = config.frame_stack * self._vector_width + flag_width
        self.standardizer = standardizer_for(config.standardize, scaled, ignores_constants=bool(task.id_bits))
        encoders, features = self._encoders_and_width(generator)
        widths = [features + flag_width, *config.hidden]
        self.codes = OneHotCodes(observation, self._layout) if observation.has_codes else None
        widths[0] += self.codes.added_inputs if self.codes else 0
        self.sets = nn.ModuleList(SetEncoder(config, part, widths[0], generator) for part in observation.sets)
        widths[0] += sum(encoder.outputs for encoder in self.set_encoders)
        self.first_inputs = widths[0]
        # After a screen's convolutions most inputs are 0, which the fused learner skips best in the plain layout.
        transposed = bool(encoders) and not observation.has_screen
        layers = [
            Dense(*pair, generator, normalized=config.layer_norm, noisy=config.noisy, transposed=transposed > index)
            for index, pair in enumerate(pairwise(widths))
        ]
        self.encoders, self.layers = nn.ModuleList(encoders), nn.ModuleList(layers)
        self._layers = layers  # A plain list is much faster to walk than a ModuleList.
        self.outputs = widths[-1]
        self.ends_in_convolution = bool(encoders) and not layers
        self._looks_up = not config.noisy and bool(layers or not config.carry_width)
        self.noise_width = sum(layer.noise_width for layer in layers)

    @property
    def set_encoders(self) -> list[SetEncoder]:
        return [encoder for encoder in self.sets if isinstance(encoder, SetEncoder)]

    def _encoders_and_width(self, generator: torch.Generator) -> tuple[list[ImageEncoder], int]:
        """Gives an encoder for each image, and the first layer's inputs without flags and one-hot codes."""
        config, observation, stack = self._config, self.observation, self._layout.stack
        kind = ImpalaEncoder if config.torso == "impala" else ImageEncoder
        encoders = [kind(part, stack, config.channels, generator) for part in observation.parts if part.is_frame]
        flat = observation.inputs if self._kind == "index" else self._vector_width
        return encoders, stack * flat + sum(encoder.outputs for encoder in encoders)

    def forward(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        """From `[rows, row_width]` to `[rows, outputs]`. The torso takes the first `noise_width` columns of `noise`."""
        if self.sets:
            numbers = torch.cat((obs[:, : self._vector_width], self._layout.split(obs)[1]), dim=1)
            return self.hidden(self.encode([], [numbers] if numbers.shape[1] else [], self.sets_in(obs)), noise)
        if self._kind == "vector":
            return self.hidden(self._standardized(obs), noise)
        if self._kind == "index" and obs.shape[1] == 1 and self._looks_up:
            return self.hidden(obs, noise)  # the first layer looks up a row of its weights
        frames, flags = self._layout.split(obs)
        if self._kind == "index":
            states = torch.arange(self.observation.inputs, device=obs.device)
            return self.hidden(torch.cat(((frames == states).flatten(1), flags), dim=1).float(), noise)
        images = [stored_values(frames[..., span], part) for part, span in self.observation.spans() if part.is_frame]
        vectors = [stored_values(frames[..., : 4 * self._vector_width]).flatten(1)] if self._vector_width else []
        return self.hidden(self.encode(images, vectors + ([flags.float()] if flags.shape[1] else [])), noise)

    def sets_in(self, obs: Tensor) -> list[Set]:
        return [Set.of(obs[:, span], part) for part, span in self.observation.set_spans()]

    def encode(self, images: list[Tensor], vectors: list[Tensor], sets: Sequence[Set] = ()) -> Tensor:
        """Gives the first layer's input. `images` are `[rows, stack, pixels]`, and `vectors` the rest of the row."""
        features = [encoder.forward(image) for encoder, image in zip(self.encoders, images, strict=True)]
        numbers = self._standardized(torch.cat(vectors, dim=1)) if vectors else None
        features += [encoder.forward(one, numbers) for encoder, one in zip(self.set_encoders, sets, strict=True)]
        if numbers is not None:
            features.append(numbers)
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def hidden(self, values: Tensor, noise: Tensor | None = None) -> Tensor:
        for layer, activation in zip(self._layers, self._activations, strict=True):
            values = activation(layer.forward(values, noise))
            noise = None if noise is None else noise[:, layer.noise_width :]
        return values

    def readings(self, obs: Array, rows: Array, all_rows: Array) -> Iterator[tuple[Standardizer, Readings]]:
        """Pairs each standardizer with what it reads of stored observations, `[rows, width]`."""
        parts = self.observation.vector_parts
        vectors = obs[:, : 4 * self._vector_width // obs.itemsize].view(np.float32)
        is_measure = np.array([part.is_measure for part in parts], bool).repeat([part.width for part in parts])
        yield self.standardizer, Readings(vectors, rows, all_rows, is_measure, self._layout.stack)
        for encoder, (part, span) in zip(self.set_encoders, self.observation.set_spans(), strict=True):
            yield encoder.standardizer, set_readings(obs[:, span], part, rows, all_rows)

    def fit_screens(self, obs: Array) -> None:
        """Fits each screen's background to these stored observations, `[rows, width]`."""
        spans = [(part, span) for part, span in self.observation.spans() if part.is_frame]
        encoders: Any = self.encoders
        for encoder, (part, span) in zip(encoders, spans, strict=False):
            encoder.fit(obs[:, span].copy().view(part.stored_as))

    def scale_alike(self, sources: Array, targets: Array) -> None:
        """Scales some columns of a stored row as others are. An image has no such scaling."""
        size = 4 // self.observation.dtype.itemsize
        is_number = sources < size * self._vector_width
        for frame in range(self._layout.stack):
            source, target = (frame * self._vector_width + own[is_number][::size] // size for own in (sources, targets))
            for buffer in (self.standardizer.shift, self.standardizer.scale):
                buffer[target] = buffer[source]

    def take_in_columns(self, states: Array) -> None:
        """Begins to read ignored columns that vary in these states. Their weights start at 0."""
        states = np.tile(states, self._layout.stack)
        scale, shift = self.standardizer.scale, self.standardizer.shift.cpu().numpy()
        for column in np.flatnonzero((scale.cpu().numpy() == 0) & (states != shift).any(axis=0)).tolist():
            offsets = states[:, column].astype(np.float64) - shift[column]
            size = min(np.abs(offsets).max(), np.abs(fences(offsets[offsets != 0])).max())
            scale[column] = 1 / max(size, 1e-30)
            if not self._config.users_torso:
                self._layers[0].weight.data[column] = 0

    def _standardized(self, vectors: Tensor) -> Tensor:
        scaled = self.standardizer.forward(vectors) if self._config.standardize else vectors
        return self.codes.forward(vectors, scaled) if self.codes else scaled
