"""The usage example of Li et al.: robust boosting with R-learning, its importances and a marginal effect."""

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxtem


def effect(X):
    return 6 * np.sin(2 * X["V1"]) + 3 * (X["V2"] + 3) * X["V3"]


rng = np.random.default_rng(2223)
X = pd.DataFrame(rng.normal(-3, 3, (1000, 3)), columns=["V1", "V2", "V3"])
arm = rng.binomial(1, expit(X["V1"] - X["V2"]))
y = 100 + 4 * X["V1"] + X["V2"] - 3 * X["V3"] + (arm - 0.5) * effect(X) + rng.normal(size=1000)
new = pd.DataFrame(rng.normal(size=(200, 3)), columns=X.columns)

model = jaxtem.RobustCATE(method="r", learner="boosting", loss="lad").fit(X, y, treatment=arm)
print(f"Correlation with the true effect on new rows: {np.corrcoef(model.predict(new), effect(new))[0, 1]:.2f}")
print(model.importances_)
jaxtem.plots.marginal(model, "V1").figure.savefig("marginal.png")
