"""The default estimates of the effect, as pure functions: ``learner="auto"``, and the selector's refit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..kernels import losses
from ..kernels.arrays import Array, namespace, single
from ..kernels.contrasts import coding
from ..learners.regression import Regressed, regress
from ..learners.sheets import Sheet, over_rows
from ..task import Task
from .adjustment import Adjustment

# A covariate that surely predicts the outcome is this many times likelier to modify the effect.
HEREDITY = 30.0
# Noise keeps a fair chance of a tiny main effect. This power of the chance leaves those that surely have one.
SURELY = 4
# The expected outcome itself is this many times likelier to modify it than an average covariate.
BY_PROGNOSIS = 5.0
SHARES = np.linspace(0, 1, 21, dtype=np.float32)
# The log prior of each share. Where the two estimates are alike, the direct one is the safer: it is orthogonal.
SHARE_PRIOR = -4.0 * SHARES
# The log odds that a covariate which was selected belongs in the refit.
SELECTED = 10.0


class Blended(NamedTuple):
    direct: Regressed
    share: Float[Array, ""]
    """How far the effect moves from the direct estimate to the outcome model's."""
    shift: Float[Array, "contrast"]
    """Added to the outcome model's effect, whose level is then the direct estimate's."""
    held_out: Float[Array, "row contrast"]


def with_prognosis(sheet: Sheet, fitted: Adjustment) -> Sheet:
    """With the held-out expected outcome as a last covariate, if there is an outcome model."""
    if fitted.function is None:
        return sheet
    values = namespace(sheet, fitted).concatenate(
        [sheet.values, single(fitted.outcomes_by_x @ fitted.allocation)[None]]
    )
    return replace(sheet, values=values, levels=(*sheet.levels, 0))


def blend(sheet: Sheet, task: Task, fitted: Adjustment, prognostic: Float[Array, "covariate"]) -> Blended:
    """A direct fit of the task, and its posterior mean share with the outcome model's held-out effect.

    The sheet is ``with_prognosis``, and ``prognostic`` is the chance that each of its others predicts the outcome.
    """
    xp = namespace(sheet, task)
    if fitted.function is None:
        direct = regress(sheet, task)
        return Blended(direct, xp.zeros((), np.float32), 0 * direct.held_out[0], direct.held_out)
    prognostic = prognostic**SURELY
    odds = 1 + (HEREDITY - 1) * prognostic
    odds = xp.append(odds * len(odds) / (odds.sum() + 1e-9), BY_PROGNOSIS * prognostic.max(initial=1e-3))
    direct = regress(sheet, task, tilt=xp.log(odds).astype(np.float32))
    indirect = fitted.outcomes_by_x @ coding(fitted.settings.n_arms)
    information = task.weights * task.spread
    shift = information @ (direct.held_out - indirect) / information.sum()
    gap, weights = indirect + shift - direct.held_out, task.weights[:, None]
    residual, change = task.residual(direct.held_out), (task.multipliers * gap).sum(axis=1)
    errors = task.design.within(xp.stack([residual, change], axis=1), weights)
    loss = xp.stack(
        [task.weights @ losses.value(errors[:, 0] - share * errors[:, 1], direct.state.cutoff) for share in SHARES]
    )
    evidence = SHARE_PRIOR - (loss - loss.min()) / direct.state.dispersion[0, 0]
    belief = xp.exp(evidence - evidence.max())
    share = belief @ SHARES / belief.sum()
    return Blended(direct, share, shift, direct.held_out + share * gap)


def refit(sheet: Sheet, task: Task, free: Int[Array, "covariate"], selected: Array, *, curves: int) -> Regressed:
    """A sum of curves of the ``selected`` covariates. Those with ``free`` functions are unpenalised."""
    tilt = namespace(selected).where(selected, SELECTED, -np.inf).astype(np.float32)
    return regress(sheet, task, additive=True, tilt=tilt, free=free, kept=curves)


def omitted_variation(sheet: Sheet, task: Task, *, df: int) -> Float[Array, "contrast contrast"]:
    """The variance of the effect that an unshrunken curve of one covariate finds, beyond what noise would give."""
    xp = namespace(sheet, task)
    task = task.but(n_folds=2, folds=task.folds % 2)
    fit = regress(sheet, task, additive=True, free=np.full(1, df), kept=1)
    values = over_rows(fit.function.at, fit.function.layout, sheet.values).T
    information = task.weights * task.spread / (task.weights @ task.spread)
    values = values - information @ values
    found = (values.T * information) @ values
    signal = xp.trace(xp.linalg.inv(fit.loadings) @ found @ xp.linalg.inv(fit.loadings)) * task.weights.sum()
    noise = (fit.state.spent[0, 0] - len(found)) * fit.state.dispersion[0, 0]
    return found * (1 - noise / signal.clip(min=1e-20)).clip(min=0)
