"""Sweeps and studies of format 2 go on."""

import json
from pathlib import Path

import msgspec
import pytest

import rlrun
from rlrun.config import yaml_text
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.experiments.results import config_of
from rlrun.experiments.settings import changes
from rlrun.experiments.sweeps.folder import SweepFolder
from rlrun.experiments.tuning.search import Choices
from rlrun.experiments.tuning.study import StudyFolder
from tests.experiments.support import wage_config
from tests.networks.screens import screen
from tests.support import ROOT, small_config


@pytest.mark.parametrize(
    ("name", "unused"), [("single", {}), ("offline", {"algorithm": {"train_freq": 7}, "replay": {"capacity": 9}})]
)
def test_a_point_without_a_format_drops_its_unused_settings(name, unused):
    run = ROOT / "tests/formats/v2" / name
    values, _ = yaml_text.parse((run / "config.yaml").read_text(), "")
    values.pop("format", None)
    for section, settings in (unused | {"eval": {"opponent": "random"}}).items():
        values[section] = values.get(section, {}) | settings
    Path("sweep/base").mkdir(parents=True)
    Path("sweep/base/point.yaml").write_text(yaml_text.dump({"overrides": {}, "config": values}))
    assert SweepFolder(Path("sweep")).points()[Path("sweep/base")].config == config_of(run)


def test_the_image_size_that_a_migration_adds_is_no_change():
    values = {"env": {"id": "CartPole-v1"}}
    assert changes(resolve(Settings(values | {"format": 2})), resolve(Settings(values))) == {}


def test_a_sweep_of_images_at_their_own_size_does_not_go_on_with_scaled_ones(trials_in_process):
    config = small_config(screen("grey"), train__steps=5)
    options = {"jobs": 1, "episodes": 1, "out": "sweep"}
    rlrun.sweep(config, {"network.image_size": None}, seeds=1, **options)
    with pytest.raises(rlrun.UserError, match=r"network\.image_size is null there and auto here"):
        rlrun.sweep(config, seeds=2, **options)


def test_a_study_keeps_its_search_and_gets_the_steps_of_its_evaluations(trials_in_process):
    config = wage_config()
    options = {"seeds": 1, "jobs": 1, "out": "study"}
    rlrun.tune(config, search="algorithm.epsilon.steps=[50,100]", trials=1, **options)
    before = StudyFolder(Path("study")).read()
    record = json.loads(Path("study/study.json").read_text())
    del record["trials"][0]["curve_steps"]
    Path("study/study.json").write_text(json.dumps(record))

    assert rlrun.tune(config, search="algorithm.epsilon.steps=[50,100]", trials=2, **options).trials == 2
    after = StudyFolder(Path("study")).read()
    assert after.trials[0].evaluations == before.trials[0].evaluations == dict.fromkeys((50, 100, 150, 200), 1)
    as_share = msgspec.structs.replace(after, search={"algorithm.epsilon.share": Choices([0.1, 0.2])})
    assert StudyFolder(Path("study")).continued(as_share).search == before.search
