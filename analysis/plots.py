"""The report's plots. Each returns a matplotlib figure."""

from ._diagnostic_plots import diagnostics
from ._experiment_plots import learning_curve, scaling
from ._overview_plots import experiments, forest, radar

__all__ = ["diagnostics", "experiments", "forest", "learning_curve", "radar", "scaling"]
