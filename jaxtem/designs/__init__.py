"""Simulation designs: the papers' studies, and the means to write your own."""

from ..study.glossary import explain as _explain
from .base import Design, Sample, Sampler
from .li import outliers
from .park import no_modifiers, three_modifiers, treatment_rule, weak_modifiers
from .planning import planted
from .times import censored_times, crossing_hazards

__all__ = [
    "Design",
    "Sample",
    "Sampler",
    "censored_times",
    "crossing_hazards",
    "no_modifiers",
    "outliers",
    "planted",
    "three_modifiers",
    "treatment_rule",
    "weak_modifiers",
]
_explain(map(globals().get, __all__))
