"""The default number of jobs fits the cores, Atari's threads and the card."""

import os

import pytest

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.experiments.executors.resources import fitting_here
from tests.support import game, small_config

IMAGES = game("Blink", observation="frames")
BRIEF = {"train__steps": 4, "eval__episodes": 1, "eval__max_episode_steps": 2, "device": "auto"}


@pytest.fixture(autouse=True)
def with_32_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)


@pytest.mark.parametrize(
    ("name", "overrides", "jobs"),
    [
        ("cartpole", {}, 32),
        ("cartpole", {"device": "cuda"}, 4),
        ("cartpole", {"train.overlap": True}, 16),
        ("pong", {}, 2),  # 16 lanes
        ("pong", {"env.kwargs.num_threads": 2}, 16),
        ("pong-fast", {}, 1),
    ],
)
def test_what_the_config_tells(name, overrides, jobs):
    assert fitting_here([resolve(Settings(name, overrides))]) == jobs


@pytest.mark.parametrize(
    ("config", "jobs", "expected"),
    [(small_config(**BRIEF), None, 5), (small_config(IMAGES, **BRIEF), None, 4), (small_config(IMAGES, **BRIEF), 5, 5)],
)
def test_a_sweep_shares_the_card_among_four_unless_told(card, trials_in_process, config, jobs, expected):
    events = []
    assert not rlrun.sweep(config, jobs=jobs, listener=events.append).failed
    assert trials_in_process.most_trials == expected
    assert sum("device: auto takes" in getattr(event, "text", "") for event in events) == 1


def test_tuning_leaves_room_for_each_replay(card, trials_in_process):
    """Each replay has 512 MiB and more of observations, so a card of 4 GiB holds two processes."""
    card.total_memory = 4 << 30
    config = small_config(IMAGES, replay__capacity=17_000_000, **BRIEF)
    rlrun.tune(config, search={"algorithm.gamma": [0.8, 0.9]}, trials=1, seeds=3, prune=False)
    assert trials_in_process.most_trials == 2
