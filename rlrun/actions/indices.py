"""Lets a network of action ids play in a Discrete environment. An action's index is its id."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from rlrun.actions.sets import candidate_atoms
from rlrun.errors import ConfigError
from rlrun.networks.cores import Carry
from rlrun.networks.network import NO_EXTRAS, Extras, Network
from rlrun.records import ActionRequest, Array, Rollout, SelectActions
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.task import TaskSpec


def ids_for_indices(played: TaskSpec, widths_of: TaskSpec | None) -> TaskSpec:
    """Describes a Discrete environment as states and ids. If `widths_of` pads its states, they take that width."""
    _require_indices(played)
    spec = replace(TaskSpec.of_live_ids(played.observation.inputs), played_in=played.members[0])
    spec = spec.with_states_of(widths_of) if widths_of else spec
    return replace(spec, gives_masks=(played.masked,), mask_keys=played.mask_keys, wrappers=played.wrappers)


class IndicesAsIds(Network):
    """Presents a network of action ids as a network for the task `played`, by valuing every index."""

    def __init__(self, network: Network, played: TaskSpec, name: str) -> None:
        _require_indices(played)
        if not network.task.takes_states_of(played.observation.inputs):
            problem = f"the logged states have {network.task.observation.width} values"
            raise ConfigError("env", f"{problem}, and {name} has {played.observation.describe()}")
        super().__init__(network.config, played)
        self.network = network

    @property
    def q_networks(self) -> list[Any]:
        return [self]

    def forward(self, obs: Tensor, carry: Carry = None, extras: Extras = NO_EXTRAS) -> tuple[Tensor, Carry]:
        frames, _ = self.layout.split(obs)
        if self.task.observation.kind == "index":
            frames = (frames == torch.arange(self.task.observation.inputs, device=obs.device)).float()
        ids = torch.arange(self.task.action.count, device=obs.device).expand(len(obs), -1)
        return candidate_atoms(self.network, frames, ids, carry)


class ListedIndices:
    """Converts the observations and masks of the task `played` to the states and lists of `task`."""

    def __init__(self, played: TaskSpec, task: TaskSpec, lists: IdLists) -> None:
        self.task = task
        self._observation = played.observation
        self._lists = lists
        self._all = np.arange(played.action.count, dtype=np.uint64)
        self._unmasked = np.zeros(2, np.int64)
        lists.keep(self._unmasked)
        lists.write(self._all.tobytes(), self._unmasked)

    def like(self, example: Rollout) -> Rollout:
        """Gives an empty rollout for `convert` to write into."""
        length, lanes = example.episode_end.shape
        return self._lists.attached_to(Rollout.empty(length, lanes, 1, self.task.observation.width, np.float32, None))

    def convert(self, rollout: Rollout, out: Rollout) -> Rollout:
        out = out.first(len(rollout.action))
        self._write(rollout.obs, rollout.legal, out.obs, out.legal)
        if rollout.episode_end.any():
            self._write(rollout.final_obs, rollout.final_legal, out.final_obs, out.final_legal)
        out.action[:] = rollout.action
        if rollout.legal is not None:  # An action becomes its position among the legal ones.
            out.action[:] = (rollout.legal[:-1] & (self._all < rollout.action[..., None])).sum(axis=-1)
        kept = ("reward", "terminal", "episode_end", "episode_step")
        return out._replace(**{name: getattr(rollout, name) for name in kept})

    def convert_first(self, rollout: Rollout, out: Rollout) -> None:
        """Converts row 0, which holds the first observations after a restart."""
        self.convert(rollout.first(0), out)

    def selector(self, make_selector: Callable[..., SelectActions], example: ActionRequest) -> SelectActions:
        """Answers requests in the environment's terms, with a selector that `make_selector` makes for lists."""
        lanes = len(example.action)
        frames = np.zeros((lanes, example.inputs.shape[2] // self._observation.width, self.task.observation.width), "f")
        states = frames.reshape(lanes, 1, -1)
        legal = np.zeros((lanes, 1, 2), np.int64)
        self._lists.keep(legal)
        select_positions = make_selector(example._replace(inputs=states, legal=legal), lists=self._lists)

        def select_actions(request: ActionRequest) -> None:
            self._write(request.inputs.reshape(lanes, -1, self._observation.width), request.legal, frames, legal)
            select_positions(request._replace(inputs=states, legal=legal))
            if request.legal is not None:
                for lane in np.flatnonzero(request.is_greedy):
                    request.action[lane] = self._lists.ids(legal[lane, 0])[request.action[lane, 0]]

        return select_actions

    def _write(self, obs: Array, masks: Array | None, states: Array, legal: Any) -> None:
        width = self._observation.inputs
        states[..., :width] = obs == np.arange(width) if self._observation.kind == "index" else obs
        if masks is None:
            legal[...] = self._unmasked
            return
        for mask, row in zip(masks.reshape(-1, len(self._all)), legal.reshape(-1, 2), strict=True):
            # A final state may have no legal action. It gets id 0, since each stored state needs a value.
            self._lists.write(self._all[mask].tobytes() or bytes(8), row)


def _require_indices(played: TaskSpec) -> None:
    if played.team or played.observation.kind == "frames" or played.observation.sets or played.action.shape:
        problem = "must have one agent, no images or sets, and Discrete actions whose indices are the logged ids"
        raise ConfigError("env", problem)
