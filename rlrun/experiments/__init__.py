"""Sweeps over settings and seeds, and reports that compare them. Importing this loads no heavy library."""

from rlrun.experiments.events import Failure, Group, SweepResult
from rlrun.experiments.listing import RunsResult, runs
from rlrun.experiments.reports.report import report
from rlrun.experiments.sweeps.sweep import sweep

__all__ = ["Failure", "Group", "RunsResult", "SweepResult", "report", "runs", "sweep"]
