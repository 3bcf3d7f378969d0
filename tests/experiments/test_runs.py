"""`rlrun runs`, and the origin of a run in summary.json."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import rlrun
from rlrun.records import Progress
from rlrun.store.run_folder import RunFolder
from tests.support import ROOT, run_cli, save_config, small_config, spawn_cli, start_cli, wait_until

SHORT = small_config(backend="torch", train__steps=200)


def old_runs(*names):
    for name in names:
        shutil.copytree(ROOT / "tests/formats/v1/single", name)


def states(folder=None):
    return {Path(run.run).name: run.state for run in rlrun.runs(folder).runs}


def files_in(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def summary_of(run):
    return json.loads(Path(run, "summary.json").read_text())


def when_training(action):
    return lambda event: isinstance(event, Progress) and action()


def test_each_ending_has_its_state():
    done = rlrun.train(SHORT, out="runs/done")
    with pytest.raises(rlrun.Interrupted):
        rlrun.train(SHORT, out="runs/stopped", listener=when_training(lambda: signal.raise_signal(signal.SIGINT)))
    shutil.copytree("runs/done", "runs/broke")
    with pytest.raises(ZeroDivisionError):
        rlrun.resume("runs/broke", {"train.steps": 400}, listener=when_training(lambda: 1 / 0))
    assert states() == {"done": "finished", "stopped": "interrupted", "broke": "failed"}
    broke, first, _ = rlrun.runs(sort="run").runs
    assert (broke.error, broke.steps) == ("division by zero", 204)
    assert (first.task, first.steps, first.best_return) == ("CartPole-v1", 200, done.best_return)

    rlrun.resume("runs/broke")
    assert states()["broke"] == "finished" and not Path("runs/broke/unfinished.json").exists()


@pytest.mark.slow
def test_a_run_is_running_until_it_is_killed_and_keeps_its_origin():
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    before = datetime.now().astimezone() - timedelta(seconds=1)
    trainer = start_cli("train", save_config(SHORT), "train.steps=1e9", "--out", "runs/a b")
    try:
        wait_until(Path("runs/a b/best.safetensors").exists)
        assert states() == {"a b": "running"} and rlrun.runs(prune=True).pruned == []
    finally:
        trainer.kill()
        trainer.communicate()
    assert states() == {"a b": "interrupted"} and rlrun.runs(prune=True).pruned == []

    shutil.rmtree(".git", onerror=lambda remove, path, _: (Path(path).chmod(0o700), remove(path)))
    rlrun.resume("runs/a b", {"train.steps": 50})
    summary = summary_of("runs/a b")
    assert summary["command"] == "rlrun train config.yaml train.steps=1e9 --out 'runs/a b'"
    (resume,) = summary["resumes"]
    assert (summary["git_commit"], resume["git_commit"]) == (commit, None)
    assert before <= datetime.fromisoformat(summary["started"]) <= datetime.fromisoformat(resume["started"])


def test_old_nested_and_damaged_folders_are_listed():
    old_runs("all/old", "all/sweep/lr=1/seed-0", "all/cut", "all/killed", "all/summary", "all/config", "all/metrics")
    shutil.copytree(ROOT / "tests/formats/v1/offline", "all/offline")
    Path("all/killed/summary.json").unlink()
    with Path("all/cut/metrics.jsonl").open("a") as log:
        log.write('{"step": 900, "seconds": 1, "eval_return": 1e6}\n{"step": 9')
    Path("all/summary/summary.json").write_text('{"steps": "many"}')
    Path("all/config/config.yaml").write_text("env: [")
    Path("all/metrics/metrics.jsonl").write_text('{"step": null, "seconds": 1}\n')
    Path("all/config.yaml").write_text("a: 1")
    Path("all/checkpoints").mkdir()
    Path("all/sweep/around").symlink_to("..")
    assert states("all") == {
        **dict.fromkeys(("old", "seed-0", "offline"), "finished"),
        **dict.fromkeys(("cut", "killed"), "interrupted"),
        **dict.fromkeys(("summary", "config", "metrics"), "damaged"),
    }
    found = {Path(run.run).name: run for run in rlrun.runs("all", sort="best_return").runs}
    assert next(iter(found)) == "cut" and found["cut"].steps == 900 and found["offline"].task == "Data"
    assert all(f"{name}/{name}." in found[name].error for name in ("summary", "config", "metrics"))
    assert states("all/old") == {"old": "finished"} and states() == {}


def test_the_newest_comes_first_and_an_old_run_keeps_its_time_through_a_resume():
    old_runs("runs/a", "runs/b", "runs/c")
    for name, time in zip("abc", (2e8, 3e8, 1e8), strict=True):
        os.utime(f"runs/{name}/config.yaml", (time, time))
    rlrun.resume("runs/c")
    assert list(states()) == ["b", "a", "c"] and summary_of("runs/c")["command"] is None


def test_pruning_drops_only_the_checkpoints_of_finished_runs_with_whole_weights():
    old_runs("runs/done", "runs/killed", "runs/no weights", "runs/resumed meanwhile")
    Path("runs/killed/summary.json").unlink()
    Path("runs/no weights/last.safetensors").write_bytes(b"cut")
    Path("runs/done/checkpoints/step-mine.safetensors").write_text("mine")
    before, notices = files_in("runs"), []
    assert rlrun.runs(prune=True, confirm=lambda chosen: False).pruned == [] and files_in("runs") == before

    lock = RunFolder(Path("runs/resumed meanwhile")).locked()
    result = rlrun.runs(prune=True, confirm=lambda chosen: not lock.__enter__(), listener=notices.append)
    lock.__exit__(None, None, None)
    gone = before.keys() - files_in("runs").keys()
    assert gone and all(name.startswith("runs/done/checkpoints/step-0") for name in gone)
    assert (result.pruned, result.freed_bytes) == (["runs/done"], sum(len(before[name]) for name in gone))
    assert len(notices) == 2 and rlrun.evaluate("runs/done", episodes=1).episodes == 1
    with pytest.raises(rlrun.UserError, match="holds no checkpoint"):
        rlrun.resume("runs/done")


def test_the_command_asks_first_and_needs_no_torch(monkeypatch):
    def prune(answer, *flags, status=0):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        return json.loads(run_cli("runs", "--prune", "--json", *flags, status=status).stdout)

    old_runs("runs/[bold]a")
    listed = spawn_cli("runs", python=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in listed.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numba", "gymnasium"}
    assert "runs/[bold]a" in listed.stdout and "finished" in listed.stdout
    assert prune("", status=2) == {"error": "there was no answer, so nothing was deleted; in a script, add --yes"}
    assert prune("\n")["pruned"] == [] and prune("y\n")["pruned"] == ["runs/[bold]a"]
    old_runs("runs/b")
    result = prune("", "--yes")
    assert result["pruned"] == ["runs/b"] and not Path("runs/b/checkpoints").exists()
    assert {"run", "task", "state", "steps", "best_return", "started"} < result["runs"][0].keys()


@pytest.mark.parametrize(("keywords", "message"), [({"sort": "best"}, "best_return"), ({"folder": "x"}, "x is not a")])
def test_faulty_arguments(keywords, message):
    with pytest.raises(rlrun.UserError, match=message):
        rlrun.runs(**keywords)
