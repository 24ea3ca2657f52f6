"""The report's plots. Each returns a matplotlib figure."""

from .figures.diagnostics import diagnostics
from .figures.experiments import learning_curve, scaling
from .figures.overview import experiments, forest, radar
from .figures.returns import returns

__all__ = ["diagnostics", "experiments", "forest", "learning_curve", "radar", "returns", "scaling"]
