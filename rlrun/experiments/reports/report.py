"""The `report` command as a function."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rlrun import api
from rlrun.errors import ConfigError, RlrunError, UserError
from rlrun.experiments.events import warn_of_problems
from rlrun.experiments.reports.entries import Run, read_entries
from rlrun.experiments.results import final_evaluation, final_of, info_of, measure_of, value_of
from rlrun.experiments.statistics import ranking
from rlrun.records import Listener, Notice
from rlrun.store.run_folder import PathLike, RunFolder
from rlrun.system.files import make_folder, path_list, refuse_foreign_file, write_bytes

ANIMATION_STEPS = 500
_MARK = b"rlrun report</title>"
_ON_CPU = {"device": "cpu"}  # This machine need not have the GPU that trained the run.


def report(sources: PathLike | Sequence[PathLike], out: PathLike, *, listener: Listener = warn_of_problems) -> Path:
    """Write one self-contained page about runs, sweeps and studies, and return its path. They are only read."""
    paths = list(map(Path, path_list(sources)))
    page = Path(out)
    if not paths:
        raise UserError("name at least one run or sweep")
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise UserError(f"--out {page}: expected the name of a file that ends in .html")
    refuse_foreign_file(page, _MARK)
    entries, studies = read_entries(paths)
    make_folder(page.parent)
    for run in (run for entry in entries for run in entry.runs if run.is_finished):
        run.value, run.info = _final_figures(run, listener)

    from rlrun.experiments.reports.page import Comparison, render  # Matplotlib loads slowly.

    comparisons = []
    for measure in dict.fromkeys(measure_of(entry.config) for entry in entries):
        alike = [entry for entry in entries if measure_of(entry.config) == measure]
        ranked = [(alike[standing.position], standing) for standing in ranking([entry.values for entry in alike])]
        best = max(ranked[0][0].runs, key=lambda run: (run.value is not None, run.value or 0))
        comparisons.append(Comparison(measure, ranked, best, _animation(best, listener)))
    write_bytes(page, render(paths, comparisons, studies).encode(errors="replace"))
    return page


def _final_figures(run: Run, listener: Listener) -> tuple[float | None, dict[str, float]]:
    if final := final_of(run.path):
        return final.value, final.info
    if not (run.config.can_be_judged or run.config.is_estimated):
        return None, {}
    listener(Notice(f"evaluating {run.path}"))
    try:
        result = final_evaluation(run.path, _ON_CPU, None, listener)
        return value_of(result, run.config.eval.metric), info_of(vars(result))
    except RlrunError as error:
        listener(Notice(f"{run.path} is left out of the ranking: {error}", is_warning=True))
        return None, {}


def _animation(run: Run, listener: Listener) -> bytes | None:
    if not run.config.has_env or not RunFolder(run.path).weights(last=False).exists():
        return None
    steps = min(run.config.eval.max_episode_steps or ANIMATION_STEPS, ANIMATION_STEPS)
    overrides = {**_ON_CPU, "eval.max_episode_steps": steps, "eval.scorer": None}
    with TemporaryDirectory() as scratch:
        video = Path(scratch, "best.gif")
        try:
            api.evaluate(run.path, overrides, episodes=1, video=video, listener=listener)
        except RlrunError as error:
            # It is only a notice if the environment cannot render.
            is_fault = isinstance(error, ConfigError) or type(error) is not UserError
            listener(Notice(f"the report has no animation: {error}", is_warning=is_fault))
            return None
        return video.read_bytes()
