"""Matplotlib figures. Each function takes ``ax=`` and returns its axes."""

from .decision import calibration, rate
from .effects import curve, curves, importances, index, marginal, overlap
from .scans import against_n, manhattan, qq
from .tuning import cross_validation, path

__all__ = [
    "against_n",
    "calibration",
    "cross_validation",
    "curve",
    "curves",
    "importances",
    "index",
    "manhattan",
    "marginal",
    "overlap",
    "path",
    "qq",
    "rate",
]
