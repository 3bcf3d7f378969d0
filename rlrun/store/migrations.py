"""Brings the contents of a file of an earlier format to today's, in memory. The file itself is never rewritten."""

import json
import re
from collections.abc import Callable

import numpy as np

from rlrun.records import Array, StateDict


def migrate(state: StateDict, kind: str, version: int) -> StateDict:
    """`kind` is "weights" or "checkpoint", and `version` is the format that `state` was written in."""
    for step in _STEPS[version - 1 :]:
        state = step[kind](state)
    return state


def _arrays_to_2(arrays: dict[str, Array]) -> dict[str, Array]:
    """Format 2 divides a network into a torso and a head, which has the values' unit. Parameters keep their order."""
    if "from_id.weight" in arrays:
        renames = {"from_state": "torso.layers.0", "to_code": "torso.layers.1"}
        renames |= {name: f"head.{name}" for name in ("from_id", "norm", "layers")} | {
            "reward_scale": "head.value_unit"
        }
    else:
        last = max(int(found[1]) for name in arrays if (found := re.search(r"layers\.(\d+)", name)))
        renames = {f"layers.{last}": "head.layer", "layers": "torso.layers", "torsos": "torso.encoders"}
    for name in ("shift", "scale"):
        renames |= {f"input_{name}": f"torso.standardizer.{name}", f"mixer.state_{name}": f"mixer.standardizer.{name}"}
    old = re.compile(rf"^(members\.\d+\.|)({'|'.join(map(re.escape, renames))})\b")
    arrays = {old.sub(lambda found: found[1] + renames[found[2]], name): array for name, array in arrays.items()}
    heads = [name.removesuffix("layer.bias") for name in arrays if name.endswith("head.layer.bias")]
    return arrays | {f"{head}value_unit": np.ones(1, np.float32) for head in heads}


def _weights_to_2(state: StateDict) -> StateDict:
    return state | {"weights": _arrays_to_2(state["weights"])}


def _checkpoint_to_2(state: StateDict) -> StateDict:
    source, best = state["parts"], state["selection"]["found"]
    learner = source.pop("learner")
    learner |= {name: _arrays_to_2(learner[name]) for name in ("network", "target_network")}
    learner["sums"] = dict(zip(("loss", "mean_q"), learner.pop("totals").tolist(), strict=True))
    agent = {"learner": learner, "source": source, "counters": {"steps": learner["updates"]}, "schedule": {}}
    if (replay := source.get("replay", source)) and (tree := replay.get("priorities")) is not None:
        replay["priorities"] = {"leaves": tree[len(tree) // 2 :], "highest": float(tree[0])}
    # Format 1 kept no settings but the best weights' network, and the number of lanes shows in the arrays.
    settings = {f"network.{name}": value for name, value in (best["best"] or {}).get("network", {}).items()}
    if episodes := source.pop("episodes", None):
        counts = {
            "steps": episodes.pop("steps"),
            "time_steps": episodes.pop("ticks"),
            "episodes": episodes.pop("count"),
        }
        agent |= {"counters": counts, "schedule": {"learn_after": source.pop("learn_after")}}
        settings["env.num_envs"] = len(episodes["number"])
        source |= {"returns": episodes.pop("returns"), "open_episodes": episodes}
        source["actor"] = {"inputs": source.pop("sights").get("rows")}
        if source["replay"] and "state" in source["replay"]:
            source["replay"]["global_state"] = source["replay"].pop("state")
    best["weights"] = (weights := best.pop("best")) and _weights_to_2(weights)
    hooks = {"evaluation": {"judged_by": state["selection"]["judged_by"], "best": best}, "metrics": state["metrics"]}
    settings = {key: json.dumps(value) for key, value in settings.items()}
    return {"agent": agent, "hooks": hooks, "due": [], "settings": settings, "clock": state["clock"]}


# The first entry leads from format 1 to format 2, and so on.
_STEPS: list[dict[str, Callable[[StateDict], StateDict]]] = [{"weights": _weights_to_2, "checkpoint": _checkpoint_to_2}]
FORMAT_VERSION = len(_STEPS) + 1
