"""Small logs, and configs that learn from them."""

import json
from pathlib import Path

from tests.support import small_config

PLAIN = {"cql": 0, "weight_decay": 0, "n_step": 1}  # so that values can be worked by hand


def step(state, actions, selected, reward=0, done=False):
    return {"State": state, "Actions": actions, "SelectedAction": selected, "Reward": reward, "Done": done}


def cut(state, actions):
    return {"State": state, "Actions": actions, "Truncated": True}


def save_log(*episodes, folder="Data"):
    Path(folder).mkdir(exist_ok=True)
    for number, lines in enumerate(episodes):
        Path(folder, f"episode_{number}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def offline_config(**overrides):
    """Keyword `a__b` sets `a.b`."""
    base = {
        "device": "cpu",
        "data": {"path": "Data", "validation": 0},
        "network": {"hidden": [32]},
        "algorithm": {"gamma": 0.9, "batch_size": 32, "lr": {"start": 1e-2, "steps": 400}, "target_tau": 0.1} | PLAIN,
        "replay": {"beta": {"steps": 400}},
        "train": {"steps": 400},
        "eval": {"extra_share": 0},
    }
    return small_config(base=base, **overrides)


CHAIN = [step([0], [7], 7), step([1], [7], 7), step([2], [7], 7, 1, True)]


def by_id(obs, action, reward, next_obs, terminated):
    return (action - 2**63) * 100 + 10 * obs[0] + next_obs[0] + reward + 0.5 * terminated


def first_value(obs):
    return obs[0] + 1


def not_a_number(*_):
    return float("nan")


def lowest_start_value(policy):
    return -policy.q_values([0], actions=[7])[0]
