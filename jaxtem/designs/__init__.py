"""Simulation designs: the papers' studies, and the means to write your own."""

from ..study.glossary import explain as _explain
from .base import Design, Sample, Sampler, planted
from .li import outliers
from .park import no_modifiers, three_modifiers, treatment_rule, weak_modifiers

__all__ = [
    "Design",
    "Sample",
    "Sampler",
    "no_modifiers",
    "outliers",
    "planted",
    "three_modifiers",
    "treatment_rule",
    "weak_modifiers",
]
_explain(map(globals().get, __all__))
