"""Runs the worked examples of docs/architecture.md."""

import os
import re
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest

import rlrun
from rlrun.learners.build import LOSS_TERMS
from tests.support import ROOT, game, metrics_of, small_config

LOSS_TERM, HOOK, ENV_KIND = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text("utf-8"), re.S)


@pytest.fixture(autouse=True)
def own_tables():
    with patch.dict(LOSS_TERMS):
        yield


def test_a_new_loss_term():
    """Each action pays 1 and is taken as often as the others, and (q - 1)² + 0.1 q² is least at 1 / 1.1."""
    exec(LOSS_TERM, {})
    algorithm = {"loss": "mse", "epsilon": 1.0, "train_freq": 1, "batch_size": 64, "lr": {"start": 0.02}}
    result = rlrun.train(small_config(game("Counter", lengths=[1]), algorithm=algorithm), out="run")
    assert result.backend == "torch"
    assert rlrun.load("run", last=True).q_values([0]) == pytest.approx([1 / 1.1] * 3, abs=0.01)
    assert metrics_of("run")[-1]["value_penalty"] == pytest.approx(0.1 / 1.1**2, abs=0.002)


def test_a_new_hook():
    exec(HOOK, {"config": small_config()})
    norms = {row["step"]: row["weight_norm"] for row in metrics_of("run") if "weight_norm" in row}
    weights = [parameter.detach().ravel() for parameter in rlrun.load("run", last=True).network.parameters()]
    assert list(norms) == [250, 500, 750, 1000]
    assert norms[1000] == pytest.approx(np.linalg.norm(np.concatenate(weights)))


@pytest.mark.slow
def test_a_new_kind_of_environment():
    """The example asks for one more choice in the schema, which a new process can make before its first use."""
    script = f"""
import typing, rlrun
from rlrun.config.schema import EnvConfig
EnvConfig.__annotations__["api"] = typing.Literal[EnvConfig.__annotations__["api"], "bandit"]
{ENV_KIND}
rlrun.train({small_config({"api": "bandit", "id": "arms", "num_envs": 2}, algorithm__lr=0.02)}, out="run")
print(rlrun.evaluate("run").mean_return)
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "2.0\n", done.stderr
    assert rlrun.load("run", last=True).q_values([0]) == pytest.approx([0, 1, 2], abs=0.05)
