"""`threads` on the fused learner."""

import threading

import numpy as np
import pytest

import rlrun
from rlrun.kernels.compiled import step_kernel
from rlrun.learners.fused.products import ProductProgram, vector_lanes
from tests.support import pqn_config, slow, small_config, weights_of

pytestmark = pytest.mark.skipif(not vector_lanes(), reason="here BLAS divides the products")
WIDE = {"network__hidden": [200, 136], "network__layer_norm": True, "train__steps": 400}


@pytest.mark.parametrize(
    "config",
    [
        small_config(**WIDE, algorithm__batch_size=100),
        slow(pqn_config(**WIDE, replay__rollout_steps=30, algorithm__batch_size=90, train__overlap=True)),
        slow(small_config(**WIDE, network__memory="gru", network__memory_size=128, algorithm__sequence_length=8)),
        slow(small_config({"id": "MinAtar/Breakout-v1"}, **WIDE, algorithm__batch_size=64)),
        slow(small_config({"id": "Taxi-v4"}, **WIDE, network__action_ids=True, algorithm__batch_size=64)),
    ],
)
def test_threads_change_no_bit_and_end_with_the_run(config, monkeypatch):
    monkeypatch.setattr("rlrun.learners.build.usable_cores", lambda: 3)
    helpers = set()

    def count_helpers(event):
        helpers.update(thread for thread in threading.enumerate() if thread.name == "rlrun-helper")

    for threads in (1, 2, 3):
        rlrun.train(config, {"threads": threads}, f"run{threads}", listener=count_helpers)
    assert weights_of("run1") == weights_of("run2") == weights_of("run3")
    assert len(helpers) >= 3 and not any(thread.is_alive() for thread in helpers)


@step_kernel
def count_or_fail(counts):
    for index in range(len(counts)):
        if counts[index] < 0:
            raise ValueError("negative")
        counts[index] += 1


def test_each_part_runs_once_whoever_takes_it_and_a_failure_reaches_the_caller():
    program, counts = ProductProgram(threads=4), np.zeros(1000, np.int64)
    parts = []
    for own in program.parts(len(counts), 16, 10**9):
        program.add(count_or_fail, counts[own])
        parts.append(own)
    run = program.runner()
    run(20_000)
    assert len(parts) == 4 and (counts == 20_000).all()
    counts[-1] = -1
    with pytest.raises(RuntimeError, match="a kernel raised"):
        run(1)
