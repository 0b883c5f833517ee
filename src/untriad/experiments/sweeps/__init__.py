"""Many settings and seeds at once, on local threads or a Dask cluster, into a folder that can be resumed."""

from untriad.experiments.sweeps.result import Sweep
from untriad.experiments.sweeps.sweeping import sweep

__all__ = ["Sweep", "sweep"]
