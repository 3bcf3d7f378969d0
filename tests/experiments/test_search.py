"""The parts of tuning that need no training."""

from collections import Counter
from itertools import product
from pathlib import Path

import msgspec
import pytest

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings, shipped_configs
from rlrun.experiments.pruning import cutoffs_from, falls_short
from rlrun.experiments.tuning.importance import importance
from rlrun.experiments.tuning.sampler import propose
from rlrun.experiments.tuning.search import read_search
from rlrun.experiments.tuning.space import default_search
from rlrun.experiments.tuning.study import SearchTrial, Study

PLAIN = {"env": {"id": "CartPole-v1"}}


def study_of(search, trials=(), config=PLAIN):
    return Study(msgspec.to_builtins(resolve(Settings(config))), read_search(search, config), None, list(trials))


def test_each_form_of_a_search_gives_its_values():
    texts = ["algorithm.lr=log(1e-4, 1e-2)", "algorithm.gamma=uniform(0.99,0.999)", "algorithm.n_step=int(1,4)"]
    search = read_search([*texts, "replay.capacity=log(1e3,1e5)", "network.hidden=[[8],[8,8]]"], PLAIN)
    rate, gamma, n_step, capacity, hidden = search.values()
    assert [rate.at(share) for share in (0, 0.25, 0.5, 1)] == [1e-4, 3.16e-4, 1e-3, 1e-2]
    assert (gamma.at(1 / 7), gamma.share_of(0.9945)) == (0.99129, pytest.approx(0.5))
    assert Counter(n_step.at((index + 0.5) / 100) for index in range(100)) == {1: 25, 2: 25, 3: 25, 4: 25}
    assert (n_step.at(0), n_step.at(1), capacity.at(0.25), hidden.at(1)) == (1, 4, 3162, [8, 8])
    in_python = {"algorithm.lr": "log(1e-4,1e-2)", "network.hidden": [(8,), (8, 8)]}
    assert read_search(in_python, PLAIN) == {"algorithm.lr": rate, "network.hidden": hidden}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": "algorithm.lr"}, "write KEY=RANGE"),
        ({"search": "algorithm.gama=[0.9]"}, "--search: algorithm.gama: unknown key; did you mean gamma"),
        ({"search": "algorithm.gamma=uniform(0.5,2)"}, "algorithm.gamma: expected a number <= 1"),
        ({"search": "algorithm.gamma=[0.5,high]"}, "algorithm.gamma: expected a number, got 'high'"),
        ({"search": "algorithm.lr=log(0,1)"}, "needs A above 0"),
        ({"search": "algorithm.lr=log(1e-2,1e-4)"}, "two numbers with A below B"),
        ({"search": "algorithm.lr=log(1,.inf)"}, "two numbers"),
        ({"search": "algorithm.lr=normal(1,2)"}, r"expected log\(A,B\)"),
        ({"search": "algorithm.lr=[]"}, r"expected log\(A,B\)"),
        ({"search": "algorithm.lr=[1"}, "--search: algorithm.lr: not valid YAML"),
        ({"search": "algorithm.n_step=int(1,2.5)"}, "needs whole numbers"),
        ({"search": ["algorithm.lr=[1]", "algorithm.lr.end=[0]"]}, "algorithm.lr is searched already"),
        ({"search": "seed=[1,2]"}, "seed: cannot be searched"),
        ({"search": "eval.episodes=[1,2]"}, "cannot be searched"),
        ({"search": "algorithm.lr=[1]", "keep": "network"}, "--keep applies to the default search"),
        ({"keep": "algorithm.gama"}, "that is not searched"),
        ({"keep": ["algorithm", "network"]}, "leaves nothing"),
        ({"trials": 0}, "--trials must be at least 1"),
        ({"time_limit": "soon"}, "--time-limit: expected a duration"),
        ({"time_limit": "0s"}, "--time-limit must be above 0"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(options, message):
    with pytest.raises(rlrun.UserError, match=message):
        rlrun.tune(PLAIN, **options)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", shipped_configs())
def test_no_two_ends_of_the_default_search_conflict_with_a_shipped_config(name):
    settings = Settings(name).values
    search = default_search(settings, [])
    assert len(search) >= 6
    for shares in product((0, 1), repeat=2):
        overrides = {key: axis.at(shares[index % 2]) for index, (key, axis) in enumerate(search.items())}
        assert resolve(Settings(settings, overrides)) != resolve(Settings(settings))


def test_the_default_search_fits_the_config():
    def keys(config, *overrides, keep=()):
        return set(default_search(Settings(config, overrides).values, keep))

    assert {"algorithm.lr.start", "algorithm.epsilon.share", "network.hidden"} <= keys(PLAIN)
    assert "algorithm.lr" in keys(PLAIN, "algorithm.lr=1e-5")
    assert keys(PLAIN) - keys(PLAIN, keep=["algorithm.lr"]) == {"algorithm.lr.start"}
    assert "algorithm.epsilon.share" not in keys(PLAIN, "network.noisy=true")
    assert "algorithm.epsilon.steps" in keys(PLAIN, "algorithm.epsilon.steps=500")
    assert keys(PLAIN) - keys(PLAIN, keep=["algorithm.epsilon.steps"]) == {"algorithm.epsilon.share"}
    assert "network.hidden" not in keys(PLAIN, "train.init_from=run") | keys(
        "cartpole", "network={}", "train.init_from=a"
    )
    assert "algorithm.cql" in keys("offline") - keys(PLAIN) and "algorithm.train_freq" not in keys("offline")
    assert "network.mixer" in keys("spread-qmix") - keys("spread-qmix", "network.mixer_width=8")


def curve(*values):
    return {100 * number: value for number, value in enumerate(values, 1)}


def test_a_trial_is_pruned_at_a_quarter_if_it_is_behind_the_median():
    cutoffs = cutoffs_from([curve(1, 2, 3, 4, 5, 6, 7, 8), curve(0, 5, 5, 5), curve(5, 5, 1, 1), curve(9, 9)])
    # Only one trial has come past 400.
    assert cutoffs == {100: (1, 1), 200: (5, 2.5), 300: (5, pytest.approx(10 / 3)), 400: (5, 3)}

    def is_pruned(*values):
        return falls_short(curve(*values), cutoffs, 800, 0)

    assert is_pruned(4, 4) and not is_pruned(0, 6) and is_pruned(0, 0, 0, 5)
    assert not is_pruned(0, 5) and not is_pruned(0, 0, 0) and not is_pruned()
    assert not falls_short(curve(0.3), cutoffs_from([curve(0.1 + 0.2)] * 5), 400, 0)
    assert cutoffs_from([curve(value) for value in range(9, 0, -1)]) == {100: (7, 7)}  # The best five count.


def test_trials_that_skip_evaluations_are_compared_at_the_same_step():
    cutoffs = cutoffs_from([{100: 1, 400: 5, 800: 9}] * 3)
    assert not falls_short({300: 2}, cutoffs, 800, 0) and falls_short({300: 0}, cutoffs, 800, 0)
    assert falls_short({100: 1, 500: 4}, cutoffs, None, 0) and not falls_short({400: 4, 500: 4}, cutoffs, None, 0)


def test_a_trial_learns_for_half_of_its_steps_before_it_is_judged():
    cutoffs = cutoffs_from([curve(9, 9, 9, 9)] * 3)
    assert [falls_short(curve(*[0] * count), cutoffs, 400, 90) for count in (1, 2)] == [False, True]


def test_equal_figures_are_ranked_by_how_soon_they_came():
    trials = [
        SearchTrial(0, {}, "failed"),
        SearchTrial(1, {}, "pruned", 100, curve=[400], curve_steps=[100]),
        SearchTrial(2, {}, "pruned", 200, curve=[9, 9], curve_steps=[100, 200]),
        SearchTrial(3, {}, "complete", curve=[500, 500, 500], value=499, curve_steps=[100, 200, 300]),
        SearchTrial(4, {}, "complete", curve=[9, 500], value=500, curve_steps=[200, 300]),
        SearchTrial(5, {}, "complete", curve=[9, 500], value=500, curve_steps=[100, 200]),  # stopped early
        SearchTrial(6, {}, "failed"),
        SearchTrial(7, {}, "running"),
    ]
    study = study_of([], trials)
    assert [trial.number for trial in study.ranked()] == [5, 4, 3, 2, 1, 0, 6]
    assert study.ranks() == [1, 2, 3, 4, 5, 6.5, 6.5]


def test_the_sampler_begins_at_the_config_and_closes_in_on_the_best():
    search = ["algorithm.gamma=uniform(0,1)", "algorithm.loss=[huber,mse]"]
    study = study_of(search, config=Settings(PLAIN, {"algorithm": {"gamma": 0.95, "loss": "huber"}}).values)
    for number in range(30):
        overrides = propose(study)
        value = (overrides["algorithm.loss"] == "mse") - abs(overrides["algorithm.gamma"] - 0.3)
        study.trials.append(SearchTrial(number, overrides, "complete", value=value))
    assert study.trials[0].overrides == {"algorithm.gamma": 0.95, "algorithm.loss": "huber"}
    assert sum(trial.value > 0.85 for trial in study.trials[20:]) >= 4  # By chance it would be 1.5.
    study.trials.append(SearchTrial(30, first := propose(study)))
    assert propose(study) == propose(study) != first


def test_importance_is_the_adjusted_share_of_the_variance_in_rank():
    pairs = [(loss, double) for loss in ("huber", "mse") for double in (True, False, False, True)]
    trials = [
        SearchTrial(number, {"algorithm.double": double, "algorithm.loss": loss}, "complete", value=number)
        for number, (loss, double) in enumerate(pairs)
    ]
    search = ["algorithm.double=[true,false]", "algorithm.loss=[huber,mse]"]
    # The ranks 1 to 8 have a variance of 6. Within the losses it is (5 + 5) / 6, and 1 - 10 / 36 is 0.722.
    assert list(importance(study_of(search, trials)).items()) == [("algorithm.loss", 0.722), ("algorithm.double", 0)]
    assert importance(study_of(search, trials[:7])) == {}
