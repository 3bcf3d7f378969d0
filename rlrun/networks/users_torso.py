"""A torso with the user's own module in place of the convolutions and the flattened inputs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from rlrun.config.schema import NetworkConfig
from rlrun.errors import UserCodeError
from rlrun.networks.convolutions import ImageEncoder
from rlrun.networks.sets import Set
from rlrun.networks.torso import Torso
from rlrun.networks.users_module import UsersModule, features_of
from rlrun.spaces.nesting import nest
from rlrun.spaces.observations import Part
from rlrun.spaces.restored import observation_space
from rlrun.spaces.task import TaskSpec


class UsersTorso(Torso):
    """The module gets observations in their space's own form. The flags join its features before the hidden layers.

    The module is in evaluation mode, except in the passes that a learner takes a gradient of while `is_learning`.
    """

    is_learning = False

    def __init__(
        self,
        config: NetworkConfig,
        task: TaskSpec,
        activations: Sequence[Callable[[Tensor], Tensor]],
        generator: torch.Generator,
    ) -> None:
        assert config.users_torso
        self.seed = generator.initial_seed()
        self._name = config.users_torso.type
        try:
            built = UsersModule(config.users_torso, observation_space(task, config.frame_stack), self.seed)
        except UserCodeError as error:
            raise UserCodeError("; ".join((str(error), *_hints(task)))) from error.__cause__
        self._features = built.outputs
        self.draws = built.examine()
        super().__init__(config, task, activations, generator)
        self.module = built.module
        # Frozen parameters are kept by name, since a move to another device may replace the parameters.
        self.frozen = [name for name, parameter in self.module.named_parameters() if not parameter.requires_grad]

    def _encoders_and_width(self, generator: torch.Generator) -> tuple[list[ImageEncoder], int]:
        return [], self._features

    def forward(self, obs: Tensor, noise: Tensor | None = None) -> Tensor:
        if self._kind == "frames":
            return super().forward(obs, noise)
        if self._kind == "vector":
            return self.hidden(self.encode([], [obs]), noise)
        frames, flags = self._layout.split(obs)
        return self.hidden(self._run([frames.clamp(min=0) + self.observation.parts[0].starts[0]], flags), noise)

    def encode(self, images: list[Tensor], vectors: list[Tensor], sets: Sequence[Set] = ()) -> Tensor:
        parts, pixels = self.observation.parts, iter(images)
        rest = torch.cat(vectors, dim=1) if vectors else images[0].flatten(1)[:, :0]
        frames, flags = self._layout.split(self._standardized(rest) if self._vector_width else rest)
        widths = [0 if part.is_frame else part.width for part in parts]
        leaves = [
            next(pixels) if part.is_frame else _choices(part, columns) if part.sizes else columns
            for part, columns in zip(parts, frames.split_with_sizes(widths, dim=2), strict=True)
        ]
        return self._run(leaves, flags)

    def _run(self, leaves: list[Tensor], flags: Tensor) -> Tensor:
        """`leaves` are `[rows, stack, values]`. The module gets copies, which it may change in place."""
        rows = flags.shape[0]
        stack = (self._layout.stack,) * (self._layout.stack > 1)
        copies = (leaf.to(torch.float32, copy=True, memory_format=torch.contiguous_format) for leaf in leaves)
        pairs = zip(self.observation.parts, copies, strict=True)
        batch = nest([(part.path, leaf.reshape(rows, *stack, *part.shape)) for part, leaf in pairs])
        if self.module.training != (learns := self.is_learning and torch.is_grad_enabled()):
            self.module.train(learns)
        features = features_of(self.module, batch, self._name, rows, self._features)
        return torch.cat((features, flags.float()), dim=1) if self._layout.flag_width else features


def _hints(task: TaskSpec) -> Iterator[str]:
    """Says where a torso gets other inputs than Stable-Baselines3 would give it, and what to do."""
    for part in task.observation.parts:
        shape = ", ".join(map(str, ("batch", *part.shape)))
        if part.sizes:
            kind = "MultiDiscrete" if part.shape else "Discrete"
            remedy = "apply F.one_hot(values.long(), n) in the torso, or observe a one-hot Box"
            yield f"{part.name} is a {kind}, which comes as [{shape}] and not one-hot: {remedy}"
        elif part.is_frame and len(part.shape) == 3 and part.shape[2] < part.shape[0]:
            remedy = "apply permute(0, 3, 1, 2) in the torso, or put the channels first with one of env.wrappers"
            unscaled = ", and divide by 255, since pixels are not scaled" * (part.dtype == "uint8")
            yield f"{part.name} comes as [{shape}], and its axes are not transposed: {remedy}{unscaled}"


def _choices(part: Part, one_hot: Tensor) -> Tensor:
    """Gives the values that were stored one-hot. All zeros, from before the episode began, give the first choice."""
    runs = [(size, start, len(list(run))) for (size, start), run in groupby(zip(part.sizes, part.starts, strict=True))]
    pieces = one_hot.split_with_sizes([size * count for size, _, count in runs], dim=2)
    values = [
        piece.unflatten(2, (count, size)).argmax(dim=3) + start
        for piece, (size, start, count) in zip(pieces, runs, strict=True)
    ]
    return torch.cat(values, dim=2)
