"""The arguments that many public calls share. Each is described once here, and added to their docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

ARGUMENTS = {
    "X": "covariates, with a row for each person: an array, a pandas or Polars frame, or ``Columns``.",
    "y": "the outcome: continuous, a count, binary (0/1, boolean or 'Yes'/'No'), or a ``Survival``. NaN is "
    "taken as missing at random.",
    "treatment": "each row's arm. There may be 2 to 32, labelled by numbers, booleans or text.",
    "adjust": "further covariates, for the propensity and outcome models alone.",
    "strata": "blocks within which the arms were assigned. The columns of a frame are crossed.",
    "propensity": "known probabilities of each arm, as a mapping or frame by arm. With two numeric arms, a number or "
    "a vector for the larger label.",
    "sample_weight": "sampling weights, on any scale. A row of weight zero is left out.",
    "groups": "clusters, which folds, resamples and standard errors keep whole.",
    "assignment": 'how to estimate the propensities: ``"auto"`` from the covariates, ``"randomized"`` by each arm\'s '
    "share of its stratum, or a scikit-learn classifier, which is cross-fitted.",
    "main_effect": 'the outcome model that takes noise out of y: ``"auto"``, None, or a scikit-learn regressor, which '
    "is cross-fitted.",
    "loss": '``"squared"`` for mean effects; ``"huber"`` or ``"lad"`` (least absolute deviations) to resist outliers; '
    'or ``"auto"``, which chooses from the residuals.',
    "reference": "the control arm. By default it is the smallest label; with text labels it must be named for an "
    "effect to have a sign.",
    "maximize": "whether a larger outcome is better. It decides recommendations, and never an effect's sign.",
    "cost": "a mapping from arm to its cost in the outcome's units, or one number for every arm but the reference.",
    "budget": "the largest share of the rows that may leave the reference arm.",
    "arm": "the arm whose effect is wanted. It is needed if there are more than two.",
    "versus": "the arm to compare with. By default it is the reference.",
    "level": "the confidence level of the intervals.",
    "cv": "the number of folds for cross-fitting. Fewer are used if an arm is small.",
    "random_state": "the seed of the folds and of every other random draw, or None for a fresh one.",
    "progress": 'whether to show a progress bar. ``"auto"`` shows one for long work in a terminal.',
    "target": 'the population: ``"all"`` rows, the ``"treated"``, or ``"overlap"``, as in ``average_effects``.',
    "fdr": "the false discovery rate at which covariates are marked as selected.",
    "df": "the number of splines for each covariate; 1 is linear.",
    "n_resamples": "the number of random halves.",
    "n_test": "the number of fresh rows on which each fit's errors are measured.",
    "path": "the file's name. An older file is replaced only once the new one is whole.",
    "model": "a fitted estimator.",
    "top": "how many covariates to show.",
    "shrunk": "whether to mark the shrunken estimates.",
    "modifiers": "the true modifiers' columns, if selection is to be judged.",
    "measure": '``"rmst"`` for the mean event-free time, or ``"survival"`` for the chance of being event-free.',
    "n": "the number of rows.",
    "p": "the number of covariates.",
    "evaluation": "what ``evaluate`` returned.",
    "screened": "what ``screen`` returned.",
    "results": "what ``simulate`` returned.",
    "ax": "the Matplotlib axes to draw on. By default there is a new figure. The axes are returned.",
}


def _with_methods(things: Iterable) -> Iterator[Any]:
    """Public functions and classes, and the public methods that jaxtem gives those classes."""
    for thing in filter(callable, things):
        yield thing
        for name in dir(thing) if inspect.isclass(thing) else ():
            member = inspect.unwrap(inspect.getattr_static(thing, name, None))
            if name[0] != "_" and inspect.isfunction(member) and member.__module__.startswith("jaxtem."):
                yield member


def unexplained(thing: Any) -> list[str]:
    """The arguments that a docstring neither lists nor quotes."""
    text = inspect.getdoc(thing) or ""
    named = " ".join(re.findall(r"^[\w, ]+(?= :)|``.*?``", text, re.MULTILINE))
    return [name for name in inspect.signature(thing).parameters if not re.search(rf"\b{name}\b", named)]


def explain(things: Iterable) -> None:
    """Add to each docstring the shared arguments that it leaves unexplained."""
    for thing in _with_methods(things):
        entries = [f"{name} : {ARGUMENTS[name]}" for name in unexplained(thing) if name in ARGUMENTS]
        if entries and (text := inspect.getdoc(thing)):
            title = "Other Parameters" if "\nParameters\n" in text else "Parameters"
            lines = (textwrap.fill(entry, 110, subsequent_indent="    ") for entry in entries)
            thing.__doc__ = "\n".join([text, "", title, "-" * len(title), *lines])
