"""Reading a saved model. The classes listed here are the only ones that a file can name."""

import os
from typing import Any

from . import learners, storage
from .cate import RobustCATE
from .estimator import Effect
from .fitted import Frame
from .fitting.averages import Means
from .fitting.blend import Blend, BlendBand
from .fitting.interactions import Interactions, Products
from .fitting.outcome import ArmModels
from .fitting.penalised import PathRecord
from .inputs.arms import Arms
from .inputs.covariates import Schema
from .learners.bands import Resampled
from .learners.bases import Basis
from .learners.boosting import Binning, Boosted
from .learners.curves import Curves
from .learners.features import Features
from .learners.forest import Forests
from .learners.network import Networks
from .owl import Machine, OutcomeWeightedRule
from .selector import ModifierSelector
from .summary import Facts

_CLASSES = (
    *(ModifierSelector, RobustCATE, OutcomeWeightedRule),
    *(learners.Additive, learners.Boosting, learners.Forest, learners.Network),
    *(Frame, Schema, Arms, Effect, Means, Facts, PathRecord),
    *(Basis, Curves, Features, Binning, Boosted, Forests, Networks, ArmModels, Blend, Machine),
    *(Products, Interactions, Resampled, BlendBand),
)


def load(path: str | os.PathLike) -> Any:
    """The model that ``save`` wrote to ``path``. Nothing in the file is executed."""
    return storage.read(path, {each.__name__: each for each in _CLASSES})
