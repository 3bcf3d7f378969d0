"""The former place of `DatasetSource`."""

from rlrun.training.sources.dataset import DatasetSource as DatasetSource
from rlrun.training.sources.dataset import hold_out as hold_out
