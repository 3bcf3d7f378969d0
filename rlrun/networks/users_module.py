"""Builds the module that `network.torso` names, and refuses one that would silently train or load wrongly."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlrun.config.references import call, load_reference
from rlrun.config.schema import Wrapper
from rlrun.errors import ConfigError, blaming
from rlrun.seeds import global_seed
from rlrun.system.generators import generator_states, keeping_generators

KEY = "network.torso"
_ROWS = 5
_UNSAVED_DTYPES = (torch.bfloat16, torch.complex64, torch.complex128)


def features_of(module: nn.Module, batch: Any, name: str, rows: int, width: int | None = None) -> Tensor:
    """Calls the module, and checks that it gives `[rows, width]`."""
    with blaming(f"{name}'s forward"):
        features = module(batch)
    if not (isinstance(features, Tensor) and features.is_floating_point()):
        found = f"a tensor of {features.dtype}" if isinstance(features, Tensor) else f"a {type(features).__name__}"
        raise ConfigError(KEY, f"{name} returned {found}, and must return one tensor of floats, [batch, features]")
    shape = features.shape
    if len(shape) != 2 or shape[0] != rows or shape[1] != (width or max(shape[1], 1)):
        problem = f"{name} returned the shape {list(shape)} for a batch of {rows}"
        raise ConfigError(KEY, f"{problem}, and must return [{rows}, {width or 'features'}]")
    return features.float()


class UsersModule:
    """Holds the built `module`, in evaluation mode, and its number of `outputs`."""

    def __init__(self, torso: Wrapper, space: spaces.Space[Any], seed: int) -> None:
        self._torso = torso
        self._space = space
        self._seed = global_seed(seed)
        self._factory = load_reference(torso.type, KEY)
        self._refuse_if(isinstance(self._factory, nn.Module), "is a module that is built already; give its class")
        self.module, self.outputs = self._build(self._seed)

    def examine(self) -> bool:
        """Tests a second copy as training will use the first. Says whether it draws random numbers as it learns."""
        twin, _ = self._build(self._seed ^ 1)
        shapes = [{name: one.shape for name, one in own.state_dict().items()} for own in (twin, self.module)]
        self._refuse_if(shapes[0] != shapes[1], "has other layers each time that it is built")
        twin.load_state_dict(self.module.state_dict())
        with keeping_generators(self._seed), torch.enable_grad():
            self._examine_acting(twin)
            return self._examine_learning(twin)

    def _build(self, seed: int) -> tuple[nn.Module, int]:
        with keeping_generators(seed), torch.no_grad():
            module = call(self._factory, (deepcopy(self._space),), self._torso.kwargs, KEY)
            self._refuse_if(not isinstance(module, nn.Module), f"gave a {type(module).__name__}, not a torch.nn.Module")
            self._refuse_dtypes(module)
            outputs = self._run(module.cpu().eval()).shape[1]  # This gives lazy layers their weights.
        for name, value in module.state_dict(keep_vars=True).items():
            self._refuse_if(not isinstance(value, Tensor), f"has `{name}`, which is no tensor; keep it in a buffer")
            self._refuse_if(nn.parameter.is_lazy(value), f"never uses its lazy layer's `{name}`; remove that layer")
        # The run trains a copy, so that a part that the user still holds does not change.
        with blaming(f"copying {self._torso.type}, as the target network needs,"):
            module = deepcopy(module)
        for parameter in module.parameters():
            parameter.data = parameter.data.contiguous()
        for layer in module.modules():
            if isinstance(layer, nn.RNNBase):
                vars(layer)["flatten_parameters"] = _leave_in_place
        return module, outputs

    def _refuse_dtypes(self, module: nn.Module) -> None:
        for name, parameter in module.named_parameters():
            problem = f"has the parameter `{name}` in {parameter.dtype}, and parameters must be float32"
            self._refuse_if(parameter.dtype != torch.float32, problem)
        for name, buffer in module.named_buffers():
            problem = f"has the buffer `{name}` in {buffer.dtype}, which cannot be saved; use float32"
            self._refuse_if(buffer.dtype in _UNSAVED_DTYPES, problem)

    def _examine_acting(self, twin: nn.Module) -> None:
        frozen = deepcopy(twin).requires_grad_(False)
        before, states = _tensors(twin), generator_states()
        self._refuse_if(
            self._run(frozen).requires_grad,
            "uses weights that are not its own parameters, and would never learn them; keep layers in attributes, "
            "an nn.ModuleList or an nn.ModuleDict, and not in a list, a dict or a lambda",
        )
        self._refuse_if(
            generator_states() != states,
            "draws random numbers in evaluation mode; draw only if `self.training`, and pass that to F.dropout",
        )
        with torch.no_grad():
            together, own, alone = self._run(twin), self._run(deepcopy(self.module)), self._run(twin, rows=1)
        for name, after in _tensors(twin).items():
            problem = f"changes `{name}` in evaluation mode; change it only if `self.training`"
            self._refuse_if(not _is_close(before.get(name), after), problem)
        self._refuse_if(
            not _is_close(together, own),
            "gives other features once it is built again and its weights are loaded; keep whatever is random or "
            "changes in a parameter or a buffer, as with `register_buffer`",
        )
        self._refuse_if(
            not _is_close(together[:1], alone, tolerance=1e-2),
            "gives a row features that depend on the rest of its batch, also in evaluation mode; batch norm needs "
            "`track_running_stats=True`",
        )

    def _examine_learning(self, twin: nn.Module) -> bool:
        places = {name: one.data_ptr() for name, one in twin.state_dict(keep_vars=True).items()}
        before, states = _tensors(twin), generator_states()
        torch_state = torch.get_rng_state()
        features = self._run(twin.train())
        draws = not torch.equal(torch_state, torch.get_rng_state())
        torch.set_rng_state(torch_state)
        self._refuse_if(generator_states() != states, "draws from `random` or NumPy in forward; draw with torch")
        for name, after in twin.state_dict(keep_vars=True).items():
            problem = f"replaces `{name}` in forward; change it in place under torch.no_grad(), as with `copy_`"
            is_tracked = after.grad_fn is not None
            self._refuse_if(after.data_ptr() != places.get(name) or is_tracked, problem)
        for name, after in _tensors(twin).items():
            problem = f"changes the buffer `{name}`, which is not saved; register it without `persistent=False`"
            self._refuse_if(name not in places and not _is_close(before.get(name), after), problem)
        if features.requires_grad:
            with blaming(f"{self._torso.type}'s backward pass"):
                features.sum().backward()
        for name, parameter in twin.named_parameters():
            is_sparse = parameter.grad is not None and parameter.grad.is_sparse
            self._refuse_if(is_sparse, f"gives `{name}` a sparse gradient; leave out `sparse=True`")
        twin.load_state_dict(self.module.state_dict())
        self._refuse_if(
            not _is_close(features, self._run(twin)),
            "gives other features from the same weights and seed, so a resume would not be exact; keep counters "
            "in buffers, and draw from torch's default generator",
        )
        return draws

    def _run(self, module: nn.Module, rows: int = _ROWS) -> Tensor:
        batch = _example(self._space, np.random.default_rng(0), rows)
        return features_of(module, batch, self._torso.type, rows, getattr(self, "outputs", None))

    def _refuse_if(self, applies: object, problem: str) -> None:
        if applies:
            raise ConfigError(KEY, f"{self._torso.type} {problem}")


def _leave_in_place() -> None:
    """Replaces an RNN's `flatten_parameters`, which on a GPU moves its weights out of the learner's buffer."""


def _example(space: Any, random: np.random.Generator, rows: int) -> Any:
    """Gives a batch within the space. Its values are small, since bounds are often infinite."""
    if isinstance(space, Mapping):
        return {key: _example(inner, random, rows) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_example(inner, random, rows) for inner in space)
    shape = (_ROWS, *space.shape)
    values: Any = random.random(shape) if space.dtype.kind == "f" else random.integers(2, size=shape)
    if isinstance(space, spaces.Box):
        values = np.clip(values, space.low, space.high)
    elif not isinstance(space, spaces.MultiBinary):
        values = space.start + values % (space.n if isinstance(space, spaces.Discrete) else space.nvec)
    return torch.tensor(values[:rows], dtype=torch.float32)


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return {name: one.detach().clone() for name, one in (*module.named_parameters(), *module.named_buffers())}


def _is_close(first: Tensor | None, second: Tensor, tolerance: float = 1e-6) -> bool:
    """The tolerance is a share of the largest finite value."""
    if first is None or first.shape != second.shape:
        return False
    first, second = first.detach().double(), second.detach().double()
    largest = np.abs(first[first.isfinite()].numpy()).max(initial=0)
    return torch.allclose(first, second, rtol=0, atol=tolerance * largest, equal_nan=True)
