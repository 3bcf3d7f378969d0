"""What `eval.env` sets stays set, whatever the callbacks call, and the other calls still reach evaluation."""

import pytest

import rlrun
from rlrun.records import Notice
from tests.training.judged_tasks import Caller, config_of, task

NINE = {"kwargs": {"level": 9}}
SET_LEVEL = ("set_level", [2])
CLIPPED = {"type": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 100}}


@pytest.mark.parametrize(
    ("name", "eval_env", "call", "earned", "said"),
    [
        ("Quiz", NINE, SET_LEVEL, 90, "is named for eval.env.kwargs.level"),
        ("Quiz", {"kwargs": {"level": 1}}, ("promote",), 10, "would change eval.env.kwargs.level"),
        ("Quiz", NINE, ("configure", [], {"level": 2}), 90, "would change eval.env.kwargs.level"),
        ("Quiz", NINE, ("configure", [], {"length": 5}), 45, None),
        ("Quiz", {"kwargs": {"length": 5}}, SET_LEVEL, 10, None),
        ("Quiz", {"max_episode_steps": 3}, SET_LEVEL, 6, None),
        ("Quiz", {"wrappers": [CLIPPED]}, SET_LEVEL, 10, "could change the task that eval.env sets"),
        ("Quiz", task("Prizes", difficulty=9), SET_LEVEL, 90, "could change the task that eval.env sets"),
        ("Prizes", {"kwargs": {"difficulty": 9}}, SET_LEVEL, 90, "hold that value in self.difficulty"),
    ],
)
def test_in_training_in_a_resume_and_in_eval(name, eval_env, call, earned, said):
    events = []
    config = config_of(task(name), 1500, eval__env=eval_env, eval__every=500)
    result = rlrun.train(config, callbacks=Caller(*call), listener=events.append)
    notices = [event.text for event in events if isinstance(event, Notice) and "plays without" in event.text]
    assert len(notices) == bool(said) and all(said in text for text in notices)
    resumed = rlrun.resume(result.run, {"train.steps": 1700}, callbacks=Caller(*call))
    assert result.best_return == resumed.last_return == rlrun.evaluate(result.run).mean_return == earned
