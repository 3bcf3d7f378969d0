"""Seeds and grids, run here or on Ray; their statistics; the HTML report. Importing this is cheap."""

from rlrun.experiments.events import Failure, Group, SweepResult
from rlrun.experiments.reports.report import report
from rlrun.experiments.sweeps.sweep import sweep

__all__ = ["Failure", "Group", "SweepResult", "report", "sweep"]
