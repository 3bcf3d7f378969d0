"""Brings the contents of a file of an earlier format to today's, in memory. The file itself is never rewritten."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import msgspec
import numpy as np

from rlrun.records import Array, StateDict

REPLAY_OBSERVATIONS = ("agent/source/replay/obs", "parts/replay/obs")
"""The name of a checkpoint's largest array, today and in format 1."""


def migrate(state: StateDict, kind: str, version: int) -> StateDict:
    """`kind` is "weights", "checkpoint" or "config", and `version` is the format that `state` was written in."""
    for step in _STEPS[version - 1 :]:
        state = step[kind](state)
    return state


def migrate_config(values: StateDict) -> StateDict:
    """Changes only settings whose `format` is an earlier one."""
    if type(version := values.get("format")) is not int or not 1 <= version < FORMAT_VERSION:
        return values
    return migrate(values, "config", version) | {"format": FORMAT_VERSION}


# Format 2 wrote these into the record of a sweep or a study from logged episodes, although they did not apply.
_UNUSED_OFFLINE_IN_2 = {
    "algorithm": ("epsilon", "epsilon_repeat", "epsilon_wait", "learning_starts", "train_freq", "gradient_steps"),
    "train": ("episodes", "overlap", "conv_dtype"),
    "replay": ("capacity", "device"),
    "checkpoint": ("replay",),
    "network": ("branching", "noisy", "channels", "last_action", "mixer", "share", "categorical"),
}


def migrate_recorded_config(values: StateDict) -> StateDict:
    """Migrates the config in a point.yaml or a study.json. Format 2 stated no format there, and kept unused keys."""
    if "format" not in values:
        values = {"format": 2} | deepcopy(values)
        env = _section(values, "env")
        if env.get("api") != "turn-based":
            _section(values, "eval").pop("opponent", None)
        if values.get("data") and not any(map(env.get, ("id", "factory", "command"))):
            values.pop("env", None)
            for section, names in _UNUSED_OFFLINE_IN_2.items():
                for name in names:
                    _section(values, section).pop(name, None)
    return migrate_config(values)


def migrate_curve_steps(curve: list[float], curve_steps: list[int], steps: int) -> list[int]:
    """A trial in a study of format 2 lacks the steps of its evaluations, which were evenly spaced."""
    return curve_steps or [steps * number // len(curve) for number in range(1, len(curve) + 1)]


def migrate_search(stored: StateDict, current: StateDict) -> StateDict:
    """Gives a study's search for comparing with `current`. Format 2's default search had epsilon's length in steps."""
    in_steps, as_share = "algorithm.epsilon.steps", "algorithm.epsilon.share"
    if in_steps not in stored or as_share not in current:
        return stored
    return {key: axis for key, axis in stored.items() if key != in_steps} | {as_share: current[as_share]}


def migrate_wrappers(weights: StateDict, named_in_config: Callable[[], Sequence[str]]) -> None:
    """Before format 3, only config.yaml named the wrappers that the weights were trained with."""
    if "wrappers" not in weights["task"]:
        weights["task"]["wrappers"] = named_in_config()


def logged_lines(state: Mapping[str, Any], lines: list[bytes]) -> int:
    """Gives how many of a log's lines a checkpoint covers. Format 1 kept the log's size in bytes."""
    return b"".join(lines).count(b"\n", 0, state["bytes"]) if "bytes" in state else int(state["lines"])


def _section(values: StateDict, name: str) -> StateDict:
    """A config may have been edited. What is wrong with it is reported once it is migrated."""
    return section if isinstance(section := values.get(name), dict) else {}


def _config_to_2(values: StateDict) -> StateDict:
    """The keys that format 2 added get the values that keep the behaviour of format 1."""
    added: dict[str, StateDict] = {"eval": {"extra_share": 0.0}}
    if not values.get("data"):
        added |= {
            "env": {"mask_method": False},
            "network": {"categorical": False},
            "algorithm": {"epsilon_repeat": 1, "epsilon_wait": 0, "reward_scale": 1.0},
        }
    for name, settings in added.items():
        _section(values, name).update(settings | _section(values, name))
    return values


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
    added = {"activation": "silu", "action_ids": True} if state["task"].get("id_bits") else {}
    return state | {"weights": _arrays_to_2(state["weights"]), "network": added | state["network"], "calls": []}


def _metrics_to_2(metrics: StateDict) -> StateDict:
    columns = ["step", "lane", "length", "return", "shaped_return"]
    log = {"lines": 0, "unwritten": "", "columns": columns, "is_widened": False}
    sizes = {name: log | {"bytes": size} for name, size in metrics["sizes"].items()}
    return metrics | {"sizes": sizes, "info_sums": {}, "new": {}}


def _checkpoint_to_2(state: StateDict) -> StateDict:
    source, best = state["parts"], state["selection"]["found"]
    learner = source.pop("learner")
    source.setdefault("task", None)  # A run from logged episodes did not save it.
    learner |= {name: _arrays_to_2(learner[name]) for name in ("network", "target_network")}
    learner["sums"] = dict(zip(("loss", "mean_q"), learner.pop("totals").tolist(), strict=True))
    agent = {"learner": learner, "source": source, "counters": {"steps": learner["updates"]}}
    agent |= {"schedule": {"learn_after": 0}, "arithmetic": None, "background": None, "scaling": None}
    if (replay := source.get("replay", source)) and (tree := replay.get("priorities")) is not None:
        replay["priorities"] = {"leaves": tree[len(tree) // 2 :], "highest": float(tree[0])}
    # Format 1 kept no settings but the best weights' network, and the number of lanes shows in the arrays.
    settings = {f"network.{name}": value for name, value in (best["best"] or {}).get("network", {}).items()}
    if "data" in source:
        source.setdefault("priorities", None)
    if episodes := source.pop("episodes", None):
        counts = {
            "steps": episodes.pop("steps"),
            "time_steps": episodes.pop("ticks"),
            "episodes": episodes.pop("count"),
        }
        agent |= {"counters": counts, "schedule": {"learn_after": source.pop("learn_after")}}
        settings["env.num_envs"] = len(episodes["number"])
        source |= {"returns": episodes.pop("returns"), "open_episodes": episodes}
        source |= {"calls": [], "reported": [], "reward_extremes": np.tile([-np.inf, np.inf], (2, 2, 1))}
        source["actor"] = {"inputs": source.pop("sights").get("rows")}
        if source["replay"] and "state" in source["replay"]:
            source["replay"]["global_state"] = source["replay"].pop("state")
        if source["replay"] and len(source["task"].get("team", ())) == 1:  # A team of one did not store `alive`.
            source["replay"].setdefault("alive", np.ones((source["replay"]["obs"].shape[0], 1), bool))
    best["weights"] = (weights := best.pop("best")) and _weights_to_2(weights)
    best["best_metric"] = best["best_return"]
    evaluation = {"judged_by": state["selection"]["judged_by"], "best": best, "waits_since": None}
    hooks = {"evaluation": evaluation, "metrics": _metrics_to_2(state["metrics"])}
    settings = {key: json.dumps(value) for key, value in settings.items()}
    return {"agent": agent, "hooks": hooks, "due": [], "settings": settings, "clock": state["clock"]}


def _limits_of(values: StateDict) -> list[tuple[str, float]]:
    """Gives the limit that format 2 took lengths from, with its unit.

    An unused `replay.beta` still has the length of the first limit, where a later one has been raised.
    """
    train, replay, limits = _section(values, "train"), _section(values, "replay"), []
    with suppress(TypeError, ValueError):
        if unit := next(filter(train.get, ("steps", "episodes")), None):
            limits.append((unit, float(train[unit])))
        elif duration := str(train.get("time_limit")):
            limits.append(("seconds", float(duration.rstrip("smh")) * {"m": 60, "h": 3600}.get(duration[-1], 1)))
        unit, limit = limits[0]
        if not replay.get("prioritized") and 0 < (first := _section(replay, "beta").get(unit, 0)) < limit:
            limits.append((unit, first))
    return limits


def _config_to_3(values: StateDict) -> StateDict:
    """Format 2 wrote out all that follows from the run's limit. Where a value is that, it follows the limit again.

    It stored images at their own size, and had no bonus, no hindsight and no mixed moves.
    """
    algorithm, replay = _section(values, "algorithm"), _section(values, "replay")
    network, evaluation, log = _section(values, "network"), _section(values, "eval"), _section(values, "log")
    shares = [(_section(algorithm, "lr"), 1.0), (_section(algorithm, "epsilon"), 0.2), (_section(replay, "beta"), 1.0)]
    for unit, limit in _limits_of(values):
        for schedule, share in shares:
            if schedule.get(unit) == (round(limit * share, 3) if unit == "seconds" else max(1, round(limit * share))):
                del schedule[unit]
                schedule["share"] = share
        derived = [(algorithm, "epsilon_wait", round(0.4 * limit)), (evaluation, "every", max(1000, limit // 20))]
        for section, name, value in [*derived, (log, "every", max(100, limit // 100))] if unit == "steps" else []:
            if section.get(name) == value:
                section[name] = "auto"
    for name in ("dueling", "layer_norm", "standardize"):  # A sweep's point left these to `train.init_from`.
        if network.get(name, True) is None:
            del network[name]
    added: dict[str, StateDict] = {"network": {"image_size": None}, "algorithm": {"novelty": 0.0, "hindsight": 0.0}}
    if _section(values, "env").get("api") == "turn-based":
        added["self_play"] = {"mixed": False}
    return values | {
        name: own | _section(values, name) for name, own in added.items() if isinstance(values.get(name, {}), dict)
    }


def _add_scaling_of_3(state: Any) -> None:
    """Finds each network's arrays in `state`. Format 2 cut running scaling off at 10, and kept no sizes of rewards."""
    if isinstance(state, dict | list):
        for inner in state.values() if isinstance(state, dict) else state:
            _add_scaling_of_3(inner)
    largest = np.finfo(np.float32).max
    for name in list(state) if isinstance(state, dict) else ():
        if found := re.fullmatch(r"((?:members\.\d+\.)?(?:torso|mixer)\.standardizer\.)shift", name):
            state[f"{found[1]}limits"] = np.full(2, 10 if f"{found[1]}statistics" in state else largest, np.float32)
        if found := re.fullmatch(r"(members\.\d+\.|)head\.value_unit", name):
            for network in ("", found[1]):
                state[f"{network}reward_sizes"] = np.zeros(2, np.float32)
                state[f"{network}close_gap"] = np.full(1, largest, np.float32)
                state[f"{network}temperature"] = np.zeros(1, np.float32)


def _weights_to_3(state: StateDict) -> StateDict:
    """Earlier weights do not say how long they trained. Those of action ids had no gentle start, and get none."""
    _add_scaling_of_3(state)
    return state | {"record": {"steps": 0 if state["task"].get("id_bits") else 40_000}}


def _evaluation_to_3(state: StateDict) -> StateDict:
    """Format 1 had no shortlist, and format 2 saved none without evaluations. Both left out two default settings."""
    empty: StateDict = {"calls": 0, "shortlist": {}, "settled": [], "spent": 0, "evaluated": 0.0, "reported": []}
    state = empty | {"sure_return": state["best"]["last_return"]} | state

    def with_all_settings(text: str) -> str:
        settings = {"extra_share": 0.0, "metric": "return"} | json.loads(text)
        return msgspec.json.encode(settings, order="sorted").decode()

    if state["judged_by"]:
        state["judged_by"] = with_all_settings(state["judged_by"])
    if state["settled"]:
        state["settled"][1] = with_all_settings(state["settled"][1])
    return state


def _checkpoint_to_3(state: StateDict) -> StateDict:
    """Of a schedule, only the start and the end are still compared with config.yaml, whose lengths may be migrated."""
    _add_scaling_of_3(state)
    state["agent"]["warm_start"] = {}
    state["hooks"]["evaluation"] = _evaluation_to_3(state["hooks"]["evaluation"])
    if scaling := state["agent"].get("scaling"):
        scaling |= {"inherits_inputs": False, "inherits_unit": False}
    settings: dict[str, Any] = state["settings"]
    for key in ("algorithm.lr", "algorithm.epsilon", "replay.beta"):
        if isinstance(schedule := json.loads(settings.get(key, "null")), dict):
            del settings[key]
            settings |= {f"{key}.{name}": json.dumps(schedule[name]) for name in ("start", "end")}
    settings.pop("algorithm.epsilon_wait", None)
    if "actor" in (source := state["agent"]["source"]):
        state["agent"]["source"] = {"id_lists": None, "turns": {}} | source
    else:  # A run from logged episodes does not play.
        for name in ("epsilon_repeat", "learning_starts", "train_freq", "gradient_steps"):
            settings.pop(f"algorithm.{name}", None)
    return state


# The first entry leads from format 1 to format 2, and so on.
_STEPS: list[dict[str, Callable[[StateDict], StateDict]]] = [
    {"weights": _weights_to_2, "checkpoint": _checkpoint_to_2, "config": _config_to_2},
    {"weights": _weights_to_3, "checkpoint": _checkpoint_to_3, "config": _config_to_3},
]
FORMAT_VERSION = len(_STEPS) + 1
