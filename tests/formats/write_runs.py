"""Writes a tiny run of each kind in today's format: `python -m tests.formats.write_runs`. It never replaces one."""

import json
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np

import rlrun
from examples.ledger import game as ledger
from rlrun.store.archive import FORMAT_VERSION
from tests.offline.logs import offline_config
from tests.sets.crowds import crowd
from tests.support import DEFAULT_AGENT, small_config

TINY = {"network__hidden": [4], "replay__capacity": 40, "train__steps": 130, "eval__every": 120}
DRAGON = {"factory": "examples.dragon:Dragon", "api": "mappo", "team_reward": "mean", "num_envs": 2}
KINDS = {
    "single": small_config(network__standardize=True, shaping=[{"type": "scale", "factor": 0.1}], **TINY),
    "defaults": small_config(**DEFAULT_AGENT, **TINY),
    "prioritized": small_config(
        {"id": "FrozenLake-v1", "num_envs": 2},
        network={"head": {"type": "quantile", "quantiles": 2}, "noisy": True, "dueling": True, "layer_norm": True},
        algorithm__n_step=3,
        replay__prioritized=True,
        **TINY,
    ),
    "categorical": small_config(network__head={"type": "categorical", "bins": 10}, algorithm__loss="mse", **TINY),
    "frames": small_config(
        {"factory": "tests.games:Blink", "kwargs": {"observation": "frames"}}, network__frame_stack=2, **TINY
    ),
    "team": small_config(DRAGON, network={"mixer": "qmix", "mixer_width": 2, "last_action": True}, **TINY),
    "separate": small_config(DRAGON, network__share=False, **TINY),
    "memory": small_config(
        network={"memory": "gru", "memory_size": 3}, algorithm={"sequence_length": 4, "td_lambda": 0.6}, **TINY
    ),
    "game": small_config({"id": "classic/tictactoe-v3", "api": "turn-based"}, self_play__target="own_turns", **TINY),
    "ids": small_config(network__action_ids=True, **TINY),
    "continuous": small_config({"factory": "examples.golf:Golf"}, **TINY),
    "sets": small_config(crowd(form="box", picks=True), network__picks_from="people", **DEFAULT_AGENT | TINY),
    "novelty": small_config({"id": "MountainCar-v0"}, algorithm__novelty=0.2, **DEFAULT_AGENT | TINY),
    "goals": small_config({"factory": "examples.goals:Bits", "kwargs": {"count": 3}}, **TINY),
    "offline": offline_config(
        data__validation=0.3,
        network__hidden=[4],
        replay__prioritized=True,
        train__steps=130,
        eval__scorer="examples.ledger.score:choosing",
    ),
}


def answers(run):
    """What must stay the same in every later version."""
    policy = rlrun.load(run, last=True)
    spec = policy.network.task.members[-1].observation
    obs = spec.decode((np.arange(spec.width) % 3).astype(spec.dtype))
    asked = {"actions": [0, 2**63 + 2**16]} if run == "offline" else {"agent": len(policy.network.task.members) - 1}
    return {"q_values": policy.q_values(obs, **asked).tolist(), "mean_return": rlrun.evaluate(run).mean_return}


if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
    folder.mkdir()
    sys.argv = ["write_runs.py"]  # Each summary records the command, which would hold this checkout's path.
    with chdir(folder):
        ledger.export("Data", 3, 0)
        for name, config in KINDS.items():
            rlrun.train(config, out=name)
            for unneeded in (".lock", "curve.png", min(Path(name).glob("checkpoints/*")).relative_to(name)):
                Path(name, unneeded).unlink(missing_ok=True)
        Path("answers.json").write_text(json.dumps({name: answers(name) for name in KINDS}, indent=1) + "\n")
