"""What the estimators ask of scikit-learn's metadata routing."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.metadata_routing import MetadataRequest

from ..study.messages import plain


def _by_row(propensity: Any) -> Any:
    """A mapping that holds a vector, as a table. Anything faulty is left for ``fit`` to refuse."""
    if isinstance(propensity, Mapping) and any(np.ndim(each) for each in propensity.values()):
        with contextlib.suppress(ValueError, TypeError):
            if any(isinstance(each, pd.Series) for each in propensity.values()):
                return pd.DataFrame(propensity)
            columns = np.broadcast_arrays(*(np.ravel(each) for each in propensity.values()))
            return np.rec.fromarrays(columns, [(str(plain(arm)), float) for arm in propensity])
    return propensity


class StudyRequest(MetadataRequest):
    """A search splits tables with the rows and passes mappings whole, so routing turns the one into the other."""

    @classmethod
    def of(cls, request: MetadataRequest) -> Self:
        new = cls(request.owner)
        new.__dict__ = dict(request.__dict__)
        return new

    def __sklearn_clone__(self) -> Self:
        return self.of(super().__sklearn_clone__()) if hasattr(super(), "__sklearn_clone__") else copy.deepcopy(self)

    def _route_params(self, **arguments: Any) -> Any:
        routed = super()._route_params(**arguments)
        if "propensity" in routed:
            routed["propensity"] = _by_row(routed["propensity"])
        return routed
