"""A study as it would be had some covariates not been measured."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .covariates import Covariates
from .reading import Study


def without_covariates(study: Study, names: Any) -> Study:
    """The study with these columns of X or ``adjust`` made constant, so that every other keeps its name and place."""
    names = list(names) if pd.api.types.is_list_like(names) else [names]
    if not names:
        raise ValueError("benchmark is empty. Name one or more columns of X or adjust.")

    def blanked(table: Covariates, labels: list) -> Covariates:
        zeros = np.zeros(table.parts[0].data.shape[0])
        return replace(table, decoded=table.decoded | dict.fromkeys(table.schema.locate(labels, "benchmark"), zeros))

    adjust, labels = study.adjust, study.covariates.schema.labels
    others = [name for name in names if adjust is not None and name not in labels and name in adjust.schema.labels]
    covariates = blanked(study.covariates, [name for name in names if name not in others])
    return replace(study, covariates=covariates, adjust=adjust and blanked(adjust, others))
