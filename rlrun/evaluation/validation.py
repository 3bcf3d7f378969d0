"""Measures the TD error, the agreement with the logged actions and the start value on a data set.

None of these chooses the best weights, since a wrong target can have the least error.
"""

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from rlrun.config.schema import Config
from rlrun.learners.learner import Learner
from rlrun.learners.loaders import RaggedBatchLoader
from rlrun.learners.loss import TDLoss
from rlrun.learners.sequence_loss import SequenceLoss
from rlrun.networks.network import Extras
from rlrun.records import Array
from rlrun.replay.dataset import DatasetReplay
from rlrun.seeds import derive_key

SAMPLE_SIZE, BATCH_SIZE, FIRST_STATES = 2048, 128, 1024
_NUMBERS_A_BATCH = 2**17  # ids and values of states
_TOLERANCE = 0.02  # as a share of the logged returns' size


class Validation:
    """Measures the same sample each time, in units of the shaped reward.

    `replay` samples the training episodes, and `returns` holds each row's discounted return.
    """

    def __init__(self, config: Config, replay: DatasetReplay, returns: Array, learner: Learner) -> None:
        self._dataset = replay.dataset
        self._online = learner.network
        self._target = learner.target_network
        self._imitates = config.algorithm.imitation
        self._loss = SequenceLoss(config.algorithm, {}) if replay.sequences else TDLoss(config.algorithm, {})
        uniform = replace(config.replay, prioritized=False)
        is_held_out = replay.dataset.starts & ~replay.ring.starts
        rows_a_draw = replay.sequences.length if replay.sequences and config.network.carry_width else 1
        self._loaders = {}
        row_size = int(np.diff(self._dataset.offsets).max()) + self._dataset.state.shape[1]
        batches_by_size = -(-SAMPLE_SIZE * row_size // _NUMBERS_A_BATCH)
        for name, starts in (("td_error", replay.ring.starts), ("held_out_td_error", is_held_out)):
            # Few transitions fit into one batch, where repeated draws cost nothing. Large ones need several batches.
            batches = 1 if starts.sum() <= BATCH_SIZE else min(batches_by_size, SAMPLE_SIZE // BATCH_SIZE)
            algorithm = replace(config.algorithm, batch_size=-(-SAMPLE_SIZE // batches // rows_a_draw))
            sampling = replace(config, seed=derive_key(config.seed, "validation"), algorithm=algorithm, replay=uniform)
            if starts.any():
                sampled = DatasetReplay(sampling, self._dataset, starts, replay.ring.reward)
                self._loaders[name] = RaggedBatchLoader(sampled, self._online.device), batches
        firsts = self._dataset.bounds[:-1]
        judged = firsts[is_held_out[firsts]] if is_held_out.any() else firsts
        self._firsts = judged[:: -(-len(judged) // FIRST_STATES)]
        logged = returns[firsts]
        self._logged = {"logged_return": float(logged.mean()), "best_logged_return": float(logged.max())}

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        found = {}
        # The held-out episodes come last, so the agreement is theirs where there are any.
        for name, (loader, batches) in self._loaders.items():
            figures = [self._error_and_agreement(loader, number) for number in range(batches)]
            found[name], found["agreement"] = np.mean(figures, axis=0).tolist()
        if self._imitates:  # The outputs are then logits, and not values.
            return {"agreement": found["agreement"]} | self._logged
        pieces = np.array_split(self._firsts, -(-len(self._firsts) // BATCH_SIZE))
        return found | {"start_value": torch.cat(list(map(self._best_values, pieces))).mean().item()} | self._logged

    def _error_and_agreement(self, loader: RaggedBatchLoader, number: int) -> tuple[float, float]:
        loader.load(number, 0.0, 1.0)
        return self._loss.error_and_agreement(self._online, self._target, loader.batch())

    def _best_values(self, firsts: Array) -> Tensor:
        """Gives the highest Q-value at these first steps. A frame stack has zeros before them."""
        candidates, _ = self._loaders["td_error"][0].candidates_at(firsts)
        states = self._dataset.state[firsts]
        stacks = np.pad(states, ((0, 0), ((self._online.layout.stack - 1) * states.shape[1], 0)))
        q, _ = self._online.predict(
            torch.from_numpy(stacks).to(self._online.device), None, Extras(candidates=candidates)
        )
        return candidates.highest(q)


def overestimate_warning(found: dict[str, float]) -> str | None:
    """Gives a warning if the predicted start value passes every logged return."""
    predicted = found.get("start_value", -np.inf)
    best = found["best_logged_return"]
    if predicted <= best + _TOLERANCE * max(abs(best), abs(found["logged_return"])):
        return None
    return (
        f"the predicted start value, {predicted:.4g}, passes the best logged return, {best:.4g}, so the values may be "
        "inflated; judge the policy by playing it (eval.env or eval.scorer), and consider algorithm.cql"
    )
