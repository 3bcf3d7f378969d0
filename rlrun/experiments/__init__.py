"""Sweeps over settings and seeds, tuning, and reports that compare them. Importing this loads no heavy library."""

from rlrun.experiments.events import Failure, Group, SweepResult, TuneResult
from rlrun.experiments.listing import RunsResult, runs
from rlrun.experiments.reports.report import report
from rlrun.experiments.sweeps.sweep import sweep
from rlrun.experiments.tuning.tune import tune

__all__ = ["Failure", "Group", "RunsResult", "SweepResult", "TuneResult", "report", "runs", "sweep", "tune"]
