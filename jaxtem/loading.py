"""Reading a saved model. The classes listed here are the only ones that a file can name."""

import os
from typing import Any

from . import learners
from .estimators.cate import RobustCATE
from .estimators.effect import Effect
from .estimators.owl import Machine, OutcomeWeightedRule
from .estimators.selector import ModifierSelector
from .learners.bands import Resampled
from .learners.bases import Basis
from .learners.boosting import Binning, Boosted
from .learners.curves import Curves
from .learners.features import Features
from .learners.forest import Forests
from .learners.network import Networks
from .recipes.blend import Blend, BlendBand
from .recipes.interactions import Interactions, Products
from .recipes.outcome import ArmModels
from .recipes.penalised import PathRecord
from .reports.averages import Means
from .reports.summary import Facts
from .storage import archive as storage
from .study.arms import Arms
from .study.covariates import Schema
from .study.new_rows import Frame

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
