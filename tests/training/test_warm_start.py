"""`train.init_from` keeps a good policy, and still adapts."""

import numpy as np
import pytest

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.training.warm_start import Record, WarmStart, differ
from tests.support import CARTPOLE, ROOT, metrics_of, small_config, weights_of
from tests.training.judged_tasks import Quiz

DRAGON = {"factory": "examples.dragon:Dragon", "api": "mappo", "team_reward": "mean"}


class Shifted(Quiz):
    """The right answer lies `shift` places after the one that is shown."""

    def __init__(self, shift=0, length=10):
        super().__init__(length)
        self.shift = shift

    def step(self, action):
        return super().step((action - self.shift) % 4)


def quiz(steps, init_from=None, **kwargs):
    env = {"factory": f"{__name__}:Shifted", "kwargs": kwargs}
    return {"env": env, "device": "cpu", "train": {"steps": steps, "init_from": init_from}, "eval": {"every": 0}}


@pytest.mark.parametrize(
    ("now", "ramp_steps"),
    [
        (Record(0, 100, 1.0, 25), 50_000),
        (Record(0, 74, 1.0, 25), 50_000),  # The deviation is 4 * 10, so three errors are 3 * 40 * √0.05 = 26.8.
        (Record(0, 73, 1.0, 25), 2000),
        (Record(0, 127, 1.0, 25), 2000),
    ],
)
def test_the_pace_follows_from_what_the_weights_earn(now, ramp_steps):
    before = Record(100_000, 100, 4.0, 100)
    assert WarmStart(before).ramp_steps == 20_000
    start = WarmStart(before, differ(before, now))
    assert [start.rate_factor(part * ramp_steps) for part in (0, 0.5, 1, 9)] == [0, 1 / 16, 1, 1]


def test_an_exact_return_must_change_by_a_tenth():
    assert [differ(Record(9, 500), Record(0, now)) for now in (500, 451, 449)] == [False, False, True]


def test_the_inherited_policy_plays_and_learning_begins_gently():
    rlrun.train(quiz(4000), out="donor")
    result = rlrun.train(quiz(4000, "donor"), out="heir")
    first, *rows = metrics_of("heir")
    assert (first["step"], first["updates"], first["eval_return"]) == (0, 0, 10)
    assert np.mean([row["return"] for row in rows if row["step"] <= 1000]) > 8  # Random play gets 2.5.
    rates = {row["step"]: row["lr"] for row in rows}
    assert rates[1000] == pytest.approx((1e-3 - (1e-3 - 1e-6) / 4) * (1000 / 2000) ** 4)
    assert result.best_return == result.last_return == 10


@pytest.mark.slow
@pytest.mark.parametrize(("length", "steps"), [(10, 6000), (500, 30_000)])
def test_it_adapts_to_another_reward(length, steps):
    rlrun.train(quiz(4000), {"algorithm.learning_starts": 1000, "algorithm.train_freq": 4}, out="donor")
    rlrun.train(quiz(steps, "donor", shift=1, length=length), out="heir")
    assert metrics_of("heir")[0]["eval_return"] == 0
    assert rlrun.evaluate("heir", last=True, episodes=2).mean_return == length


def test_a_short_run_of_the_same_task_leaves_the_policy_as_it_was():
    rlrun.train(quiz(20_000), out="donor")
    rlrun.train(quiz(1500, "donor"), out="heir")
    rlrun.train(quiz(1500, "heir/last.safetensors"), out="second heir")
    before, *after = (rlrun.load(run, last=True).q_values(np.eye(4)[0]) for run in ("donor", "heir", "second heir"))
    np.testing.assert_allclose(after, [before] * 2, atol=0.1)


def test_a_rate_that_is_a_number_is_taken_as_it_stands():
    rlrun.train(small_config(train__steps=10), out="donor")
    rlrun.train(small_config(train={"steps": 200, "init_from": "donor"}, algorithm__lr=0.002), out="heir")
    assert {row["lr"] for row in metrics_of("heir")} == {0.002}


def test_a_gentle_start_resumes_to_the_same_bits():
    rlrun.train(small_config(), out="donor")
    config = small_config(train__init_from="donor", env__max_episode_steps=4, algorithm__epsilon={"start": 0.1})
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 333}, "pieces")
    assert rlrun.resume("pieces", {"train.steps": 1000}).exact_resume
    assert metrics_of("pieces")[-2]["epsilon"] > 0.1  # The shorter episodes are another task.
    assert weights_of("pieces") == weights_of("whole") != weights_of("donor")


@pytest.mark.parametrize("donor", ["v1/single", "v2/memory", "v2/ids"])
def test_the_network_is_that_of_the_weights(donor):
    donor = ROOT / "tests/formats" / donor
    config = {"env": CARTPOLE, "device": "cpu", "train": {"steps": 20, "init_from": str(donor)}}
    rlrun.train(config, out="heir")
    assert resolve(Settings("heir/config.yaml")).network.hidden == (4,)
    np.testing.assert_allclose(*(rlrun.load(run).q_values(np.ones(4)) for run in ("heir", donor)), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [("none", "qmix"), ("vdn", "qmix"), ("qmix", "none"), ("qmix", "qmix")])
def test_the_agents_network_is_taken_whatever_the_mixer(before, after):
    rlrun.train(small_config(DRAGON, network__mixer=before, train__steps=200), out="donor")
    config = small_config(DRAGON, network__mixer=after, train={"steps": 50, "init_from": "donor"})
    rlrun.train(config, out="heir")
    theirs, ours = weights_of("donor", "best"), weights_of("heir")
    shared = {name for name in ours if before == after or "mixer." not in name}
    assert len(shared) >= 4 and {name: ours[name] for name in shared} == {name: theirs[name] for name in shared}
    assert any("mixer." in name for name in ours) == (after == "qmix")
    assert rlrun.resume("heir", {"train.steps": 300}).updates > 0
