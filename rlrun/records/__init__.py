"""The plain records that pass between the parts."""

from rlrun.records.arrays import *  # noqa: F403
from rlrun.records.events import *  # noqa: F403
from rlrun.records.experience import *  # noqa: F403
from rlrun.records.groups import *  # noqa: F403
from rlrun.records.results import *  # noqa: F403
