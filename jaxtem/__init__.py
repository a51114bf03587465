"""Treatment-effect modifiers, robust individual effects and honest treatment rules, on JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import designs, learners
from .estimators.cate import RobustCATE
from .estimators.owl import OutcomeWeightedRule
from .estimators.selector import ModifierSelector
from .estimators.tree import PolicyTree
from .evaluation import Evaluation, compare, evaluate
from .loading import load
from .screening import screen
from .simulation.power import sample_size
from .simulation.runs import selection_rates, simulate, summarize
from .study.columns import Columns
from .study.glossary import explain as _explain
from .study.survival import Survival

if TYPE_CHECKING:
    from . import plots

__version__ = "0.2.0"
__all__ = [
    "Columns",
    "Evaluation",
    "ModifierSelector",
    "OutcomeWeightedRule",
    "PolicyTree",
    "RobustCATE",
    "Survival",
    "compare",
    "designs",
    "evaluate",
    "learners",
    "load",
    "plots",
    "sample_size",
    "screen",
    "selection_rates",
    "simulate",
    "summarize",
]
_explain(map(globals().get, __all__))


def __getattr__(name: str) -> Any:
    # Matplotlib is slow to import, so the plots wait for their first use.
    if name == "plots":
        return import_module(f"{__name__}.plots")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
