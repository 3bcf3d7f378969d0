import base64
import html
import io
import json
import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from PIL import Image

import rlrun
from rlrun.config.schema import Config
from rlrun.experiments import report
from rlrun.experiments.reports.charts import curve_of
from rlrun.experiments.reports.entries import Entry, Run, read_entries
from rlrun.experiments.reports.page import time_spent
from tests.policy.toolchains import needs, shown_by_chromium
from tests.support import game, metrics_of, run_cli, small_config


@pytest.fixture(scope="module")
def page(swept):
    with chdir(swept.home):
        done = run_cli("report", "sweep", "--out", "pages/report.html")
    assert done.stdout.split()[-2:] == ["report", "pages/report.html"]
    return swept.home / "pages/report.html"


def section(markup, name):
    return re.search(f'<section id="{name}">(.*?)</section>', markup, re.DOTALL)[1]


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def run_of(points, is_finished=True, **summary):
    return Run(Path(), Config(), [{"step": step, "return": value} for step, value in points], summary, is_finished)


def test_the_page_holds_the_table_the_curves_the_settings_the_time_and_the_animation(page, swept):
    markup, best = page.read_text(encoding="utf-8"), swept.result["groups"][0]
    table = text_of(section(markup, "ranking"))
    assert f"1 env.kwargs.name={swept.awkward} {best['iqm']:.4g} {best['ci'][0]:.4g} to" in table
    assert "2 env.kwargs.name=short 5 5 to 5" in table and "The best interval overlaps" in table
    assert "Evaluation return by steps Evaluation return by seconds" in text_of(section(markup, "curves"))
    assert text_of(section(markup, "settings")).endswith(f"Setting 1 2 env.kwargs.name {swept.awkward} short")
    assert "env act store learn eval checkpoint other" in text_of(section(markup, "time"))
    gif = re.search(r"data:image/gif;base64,([^\"]+)", section(markup, "animation"))[1]
    assert Image.open(io.BytesIO(base64.b64decode(gif))).n_frames > 6  # more than the other point's episodes have
    assert "<script" not in markup and set(re.findall(r'(?:src|href)="(\w*)', markup)) == {"data"}


@pytest.mark.slow
@needs("chromium")
def test_a_browser_shows_every_picture_and_the_users_text_as_text(page, swept, tmp_path):
    # The page allows no script, so a frame around it looks in.
    Path("frame.html").write_text(
        f'<meta charset="utf-8"><iframe src="{page.as_uri()}" onload="const page = this.contentDocument;'
        "document.body.textContent = JSON.stringify([[...page.images].map(image => image.naturalWidth),"
        "page.scripts.length, page.querySelector('#settings td + td').textContent])\"></iframe>"
    )
    widths, scripts, setting = json.loads(text_of(shown_by_chromium(tmp_path / "frame.html")))
    assert len(widths) == 7 and all(widths)
    assert (scripts, setting) == (0, swept.awkward)


def test_plain_runs_are_evaluated_and_unfinished_ones_are_left_out_of_the_ranking(capfd):
    rlrun.train(small_config(game("Counter"), log__every=500), out="a")
    for copy in ("b", "killed"):
        shutil.copytree("a", copy)
    Path("b/config.yaml").write_text(Path("a/config.yaml").read_text().replace("seed: 0", "seed: 1"))
    Path("killed/summary.json").unlink()
    assert [entry.label for entry in read_entries([Path("b"), Path("a"), Path("killed"), Path("a").resolve()])[0]] == [
        f"{Path('a').resolve()}, b",
        "killed",  # its seed comes a second time
    ]
    for run in ("a", "b", "killed"):  # as from logged episodes, and cut in the middle of a line
        rows = [{key: row[key] for key in ("step", "seconds", "loss")} for row in metrics_of(run)]
        Path(run, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"step": 1')

    markup = report(["killed", "a", "b"], "report.html").read_text(encoding="utf-8")
    values = ", ".join(f"{rlrun.evaluate(run).mean_return:.4g}" for run in "ab")
    assert re.search(
        rf"1 a, b .* {values} 2 killed .* unfinished", text_of(section(markup, "ranking")).replace(" ,", ",")
    )
    assert re.findall(r'<img [^>]* alt="(.*?)"', markup) == ["Loss by steps", "Loss by seconds"]
    assert capfd.readouterr() == ("", "")


def test_a_folder_of_runs_is_searched_and_unlike_figures_are_ranked_apart(swept):
    Path("judge.py").write_text("def score(policy):\n    return 1000\n")
    shutil.copy(swept.home / "named.py", ".")
    shutil.copytree(swept.out, "runs/sweep")
    config = small_config(game("Counter"), train__steps=1)
    rlrun.train(config, out="runs/plain")
    rlrun.train(config, "eval.scorer=judge:score", "runs/then/scored")
    Path("runs/config.yaml").write_text("someone's own")
    Path("runs/then/loop").symlink_to("..")

    markup = report("runs", "report.html").read_text(encoding="utf-8")
    assert list(map(text_of, re.findall('<h2 class="measure">(.*?)</h2>', markup))) == [
        "return on named:make · 4 runs",
        "return on tests.games:Counter · 1 run",
        "score by judge:score · 1 run",
    ]
    assert "1 runs/plain 3 " in text_of(section(markup, "ranking-2"))
    assert "1 runs/then/scored 1000 " in text_of(section(markup, "ranking-3"))
    assert "1000" not in text_of(section(markup, "ranking") + section(markup, "ranking-2"))


def test_a_curve_is_the_middle_of_the_finished_runs_on_common_steps():
    runs = [run_of([(0, 0), (20, 4)]), run_of([(10, 6), (30, 10)]), run_of([(10, 99), (15, 99)], is_finished=False)]
    x, middle, (low, high) = curve_of(runs, "step", "return")
    assert [list(line) for line in (x, middle, low, high)] == [[10, 20, 30], [4, 6, 7], [2, 4, 4], [6, 8, 10]]
    unfinished = [runs[2], run_of([(10, 1), (20, 3)], is_finished=False)]
    assert [list(line) for line in curve_of(unfinished, "step", "return")[:2]] == [[10, 15], [50, 50.5]]
    assert curve_of(runs, "step", "loss") is None


def test_the_time_of_any_activities_adds_up():
    runs = [run_of([], seconds=2, timing={"learn": 1}), run_of([], seconds=6, timing={"learn": 3, "read": 1})]
    assert time_spent(Entry("", [*runs, run_of([])])) == (4, {"learn": 0.5, "read": 0.125, "other": 0.375})


def test_bad_input_is_refused(swept):
    shutil.copytree(swept.result["groups"][0]["runs"][0], "run")
    Path("empty").mkdir()
    Path("run/metrics.jsonl").write_text("{oops\n")
    for source, out, message in (
        ("nowhere", "r.html", "nowhere is neither a run nor a sweep"),
        ("empty", "r.html", "empty is neither a run nor a sweep: no folder in it"),
        ("run", "run/config.yaml", "ends in .html"),
        ("run", "r.html", "metrics.jsonl, line 1: damaged"),
    ):
        with pytest.raises(rlrun.UserError, match=message):
            report(source, out)
