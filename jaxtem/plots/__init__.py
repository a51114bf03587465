"""Matplotlib figures. Each function takes ``ax=`` and returns its axes."""

from ..study.glossary import explain as _explain
from .decision import calibration, qini, rate
from .effects import curve, curves, importances, index, marginal, overlap
from .followup import survival
from .forest import balance, subgroups
from .rule import tree
from .scans import against_n, manhattan, qq
from .tuning import cross_validation, path

__all__ = [
    "against_n",
    "balance",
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
    "qini",
    "qq",
    "rate",
    "subgroups",
    "survival",
    "tree",
]
_explain(map(globals().get, __all__))
