"""The learners of ``RobustCATE``. Pass an instance as ``learner=`` to set its options."""

from .additive import Additive
from .boosting import Boosting
from .forest import Forest
from .network import Network

__all__ = ["Additive", "Boosting", "Forest", "Network"]
