"""A time to an event, which may be censored."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..kernels import censoring
from ..kernels.hazards import Exposure, LifeTable
from . import options
from .messages import some, warn
from .outcome import Completed, Followed, Models, Outcome, read_numbers, refuse_codes
from .vectors import Rows

MEASURES = ("rmst", "survival")
# An arm supports a horizon if this many of its rows reach it, or this share of a small arm.
LEAST_AT_RISK, SHARE_AT_RISK = 5, 0.1
# It supports a later one if its curve is by then this low, and could add at most this share to the restricted mean.
NEGLIGIBLE = 0.05
_EVENTS = "Use 1 or True for the event and 0 or False for a censored time."


def _read_events(rows: Rows, event: Any) -> np.ndarray:
    values = read_numbers(rows, "event", rows.vector("event", event), _EVENTS)[0]
    rows.refuse("event", np.isnan(values), "missing values")
    if not np.isin(codes := np.unique(values), (0, 1)).all():
        hint = "For one of several causes, pass event == cause, which treats the others as censoring."
        hint = "For R's coding, in which 2 is the event, pass event == 2." if codes.tolist() == [1, 2] else hint
        raise ValueError(f"event holds {some(int(c) if c == int(c) else c for c in codes)}. {_EVENTS} {hint}")
    return values == 1


class Survival:
    """A censored time to an event, to pass as ``y``. Indexing takes rows, so scikit-learn can split it.

    Censoring is assumed to be independent of the event time, given the covariates and the arm.

    Parameters
    ----------
    time : each row's time of its event or of its censoring, from the start of treatment.
    event : 1 or True where the event was seen, and 0 or False where the time is censored.
    horizon : the time up to which the arms are compared. Each arm must still have rows at risk then.
    measure : ``"rmst"``, the restricted mean survival time ``E[min(T, horizon)]``, or ``"survival"``, the chance
        ``P(T > horizon)`` of being event-free at the horizon.
    """

    def __init__(self, time: Any, event: Any, horizon: float, measure: str = "rmst") -> None:
        options.between("horizon", horizon, 0, np.inf)
        options.one_of("measure", measure, MEASURES)
        rows = Rows(len(time) if hasattr(time, "__len__") else 0, None, "time")
        series = rows.vector("time", time)
        self.time = rows.numbers("time", pd.Index(series), "Give durations as numbers, as by (end - start).dt.days.")
        rows.refuse("time", self.time < 0, f"negative values ({some(self.time[self.time < 0])})")
        self.event = _read_events(rows, event)
        self.horizon, self.measure, self.index = float(horizon), measure, rows.index
        self.name = name if isinstance(name := getattr(time, "name", None), str) and name else "time"
        self._supported = False

    @property
    def shape(self) -> tuple[int]:
        """That of a vector with one outcome for each row."""
        return (len(self.time),)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> Self:
        part, rows = copy.copy(self), np.atleast_1d(np.arange(len(self))[rows])
        part.time, part.event = self.time[rows], self.event[rows]
        part.index = None if self.index is None else self.index[rows]
        return part

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if dtype is not None and not np.dtype(dtype).names:
            raise TypeError("A Survival is no column of numbers. Pass it as y to jaxtem, or use its .time and .event.")
        return np.asarray(np.rec.fromarrays([self.event, self.time], [("event", bool), ("time", float)]), dtype)

    def __repr__(self) -> str:
        return (
            f"Survival({len(self)} rows, {self.event.sum()} events, horizon={self.horizon:g}, measure={self.measure!r})"
        )


def as_fold(y: Any) -> Any:
    """The outcome of part of a study, which need not support by itself a horizon that the whole does."""
    if isinstance(y, Survival):
        y = copy.copy(y)
        y._supported = True
    return y


def _longest_horizon(arm: Survival) -> float:
    """The last time at which an arm has enough rows at risk, unless its curve has then all but reached zero."""
    order = np.lexsort([~arm.event, arm.time])
    time, event = arm.time[order], arm.event[order]
    last = time[-int(np.clip(SHARE_AT_RISK * len(time), 1, LEAST_AT_RISK))]
    curve = np.cumprod(1 - event / np.arange(len(time), 0, -1))[time <= last]
    unseen = curve[-1] * (arm.horizon - last) * (arm.measure == "rmst")
    mean = time[0] + curve[:-1] @ np.diff(time[time <= last])
    return np.inf if event.all() or (curve[-1] <= NEGLIGIBLE and unseen <= NEGLIGIBLE * mean) else last


@dataclass(frozen=True, eq=False, kw_only=True)
class Censored(Outcome):
    """``values`` are the measure, and NaN where a row was censored before the horizon."""

    given: Survival

    @classmethod
    def of(cls, given: Survival) -> "Censored":
        time, event, horizon, rmst = given.time, given.event, given.horizon, given.measure == "rmst"
        values = time.clip(max=horizon) if rmst else ~(event & (time <= horizon))
        name = f"event-free {given.name} up to {horizon:g}" if rmst else f"survival at {given.name} {horizon:g}"
        return cls(np.where(event | (time >= horizon), values, np.nan), name, given=given)

    def take(self, rows: np.ndarray) -> "Censored":
        return replace(self, values=self.values[rows], given=self.given[rows])

    def as_given(self, rows: np.ndarray) -> Survival:
        part = as_fold(self.given[rows])
        part.index = None
        return part

    @property
    def binary(self) -> bool:
        return self.given.measure == "survival"

    @property
    def limits(self) -> np.ndarray:
        return np.array([0.0, 1 if self.binary else self.given.horizon]) if self.incomplete else super().limits

    @property
    def span(self) -> float:
        return float(self.limits[1]) if self.incomplete else super().span

    @property
    def events(self) -> np.ndarray:
        return self.given.event & (self.given.time <= self.given.horizon)

    def shown(self, pseudo: np.ndarray) -> np.ndarray:
        return pseudo

    def columns(self) -> list[np.ndarray]:
        return [self.given.time, self.given.event.astype(float), self.values]

    def check(self, arm: np.ndarray, labels: list, index: pd.Index) -> None:
        time, horizon = self.given.time, self.given.horizon
        if not self.given.event.any():
            raise ValueError(f"y has no events: all {len(time)} times are censored. {_EVENTS}")
        if not (self.events & ((time < horizon) | self.binary)).any():
            raise ValueError(
                f"y has no events before horizon={horizon:g}: the first is at {time[self.given.event].min():g}. "
                "Choose a later horizon, in the units of time."
            )
        if not self.incomplete and np.ptp(self.values) == 0:
            raise ValueError(f"Every row has had its event by horizon={horizon:g}. Choose an earlier horizon.")
        if self.given._supported:
            return
        refuse_codes(time, "time", "Censor such a row at the last time that it was seen event-free, which may be 0.")
        limits = np.array([_longest_horizon(self.given[arm == code]) for code in range(len(labels))])
        if horizon > limits.min():
            own = time[arm == (at := limits.argmin())]
            raise ValueError(
                f"At horizon={horizon:g}, arm {labels[at]!r} has {np.count_nonzero(own >= horizon)} of its {len(own)} "
                f"rows left at risk. The longest horizon that the data supports is {limits.min().item()!r}."
            )

    def tallies(self) -> dict[str, np.ndarray]:
        return {"events": self.events, "censored": ~self.known, "at risk": self.known & ~self.events}

    def notes(self) -> list[str]:
        horizon = f"{self.given.horizon:g}"
        measure = f"the chance of being event-free at {horizon}"
        measure = measure if self.binary else f"the mean event-free time up to {horizon} (the restricted mean)"
        return [
            f"Effects are differences in {measure}. Events and censored rows are counted up to then, and the rest are "
            "still at risk. Censoring is assumed to be independent of the event, given the covariates and the arm."
        ]

    def loss(self, asked: str) -> str:
        if asked not in ("auto", "squared"):
            raise ValueError(
                f"loss={asked!r} does not apply to a Survival, whose effect is a difference in means that the horizon "
                "already bounds. Use loss='auto'."
            )
        return "squared"

    def _follow_up(self, arm: np.ndarray) -> censoring.FollowUp:
        return censoring.follow_up(self.given.time, self.given.event, self.given.horizon, arm, arm.max() + 1)

    def signals(self, arm: np.ndarray) -> list[np.ndarray]:
        """The martingale residuals of the event and of censoring."""
        if not self.incomplete:
            return []
        follow, received = self._follow_up(arm), np.eye(arm.max() + 1, dtype=np.float32)[arm]

        def residual(exposure: Exposure) -> np.ndarray:
            events, survivors = LifeTable.of(exposure, received)
            return (exposure.happened - exposure.exposed * (events / (events + survivors))[:, arm]).sum(axis=0)

        return [residual(follow.events), residual(follow.censoring)]

    def complete(self, models: Models, loss: str) -> Completed:
        if not self.incomplete:
            return super().complete(models, loss)
        follow = self._follow_up(models.arm)
        leaving = models.hazards(follow.censoring)
        chances = censoring.uncensored(follow, leaving)
        if count := np.count_nonzero(chances[-1] < models.floor):
            warn(
                f"{count} of {len(models.arm)} rows had less than a {models.floor:.1%} chance of being followed for so "
                "long, so late times rest mostly on the model of the hazard. Consider an earlier horizon."
            )
        received = np.eye(models.arm.max() + 1)[models.arm]
        chances = censoring.normalised(follow, chances.clip(min=models.floor), received, models.weights)
        pseudo = censoring.pseudo_outcome(follow, models.hazards(follow.events), chances, not self.binary)
        return Completed(pseudo, pseudo, np.ones(len(pseudo)), loss, Followed(follow.grid, chances))
