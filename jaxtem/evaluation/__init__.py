"""What a treatment rule is worth, judged on rows that it never saw."""

from .calls import compare, evaluate
from .result import Evaluation

__all__ = ["Evaluation", "compare", "evaluate"]
