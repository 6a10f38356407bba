"""One small function for each ATen op, filed by topic. An op that is not here may still lower, by its decomposition."""

from . import (  # noqa: F401
    contractions,
    elementwise,
    factories,
    grid_sampling,
    indexing,
    movement,
    padding,
    pooling,
    reductions,
    resampling,
    training,
)
from .table import LOWERINGS, Call

__all__ = ["LOWERINGS", "Call"]
