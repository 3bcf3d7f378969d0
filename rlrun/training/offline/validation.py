"""What the log says of the weights. None of it chooses the best ones: a wrong target can have the least error."""

from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from rlrun.config.schema import Config
from rlrun.data.dataset import Dataset
from rlrun.learners import losses
from rlrun.learners.learner import Learner
from rlrun.learners.ragged import ListFeed, list_objective, lists_of
from rlrun.records import Array, InputLayout
from rlrun.replay.buffer import Replay
from rlrun.replay.ring import Ring
from rlrun.seeds import derive_key

BATCHES, BATCH_SIZE, FIRST_STATES = 16, 128, 1024
_TOLERANCE = 0.02  # of the logged returns' size


class Validation:
    """Measures the same sample each time, in units of the shaped reward."""

    def __init__(
        self, config: Config, log: Dataset, ring: Ring, is_held_out: Array, returns: Array, learner: Learner
    ) -> None:
        self._log, self._device = log, learner.network.device
        self._networks: Any = (learner.network, learner.target_network)
        self._algorithm = replace(config.algorithm, batch_size=BATCH_SIZE, cql=0.0)
        sampled = replace(config, seed=derive_key(config.seed, "validation"), algorithm=self._algorithm)
        self._feeds = {
            name: ListFeed(
                Replay(sampled, ring._replace(starts=starts, priorities=None), InputLayout()), log, self._device
            )
            for name, starts in (("td_error", ring.starts), ("held_out_td_error", log.starts & ~ring.starts))
            if starts.any()
        }
        firsts = log.bounds[:-1]
        judged = firsts[is_held_out] if is_held_out.any() else firsts
        self._firsts = judged[:: -(-len(judged) // FIRST_STATES)]
        self._logged = {
            "logged_return": float(returns[firsts].mean()),
            "best_logged_return": float(returns[firsts].max()),
        }

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        found = {}
        for name, feed in self._feeds.items():
            # The held-out episodes come last, so the agreement is theirs where there are any.
            found[name], found["agreement"] = np.mean(
                [self._on_batch(feed, n) for n in range(BATCHES)], axis=0
            ).tolist()
        pieces = np.array_split(self._firsts, -(-len(self._firsts) // BATCH_SIZE))
        return found | {"start_value": torch.cat(list(map(self._best_values, pieces))).mean().item()} | self._logged

    def _on_batch(self, feed: ListFeed, number: int) -> tuple[float, float]:
        feed.load(number, 0.0, 1.0)
        inputs: Any = feed.inputs()
        scorer, target = self._networks
        error = list_objective(scorer, target, self._algorithm, inputs).error.abs().mean() * scorer.reward_scale
        values = scorer.score_lists(scorer.encode(inputs.obs), inputs.lists)
        agrees = losses.best_in_lists(values, inputs.lists.owner, BATCH_SIZE) == inputs.action
        return error.item(), agrees.float().mean().item()

    def _best_values(self, rows: Array) -> Any:
        scorer, (lists, _) = self._networks[0], lists_of(self._log, rows, self._device)
        values = scorer.score_lists(scorer.encode(torch.from_numpy(self._log.state[rows]).to(self._device)), lists)
        return losses.highest_in_lists(values, lists.owner, len(rows)) * scorer.reward_scale


def overestimate(found: dict[str, float]) -> str | None:
    """The warning for a start value that passes every logged return."""
    if not found:
        return None
    predicted, best = found["start_value"], found["best_logged_return"]
    if predicted <= best + _TOLERANCE * max(abs(best), abs(found["logged_return"])):
        return None
    return (
        f"the predicted start value, {predicted:.4g}, passes the best logged return, {best:.4g}, so the values may be "
        "inflated; judge the policy by playing it (eval.env or eval.scorer), and consider algorithm.cql"
    )
