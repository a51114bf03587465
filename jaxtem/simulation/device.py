"""Replicates on the device: they are drawn, fitted and measured there, and only the measures come back."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, UInt32

from ..designs.base import Design, draw_arrays, seed_words
from ..kernels.arrays import Array
from ..recipes import pipelines
from ..recipes.pipelines import Pipeline
from ..runtime import batches, lanes
from ..runtime.batches import Batched
from ..runtime.stages import own_settings
from ..study.drawn import Drawn, read_drawn
from . import measures


class Replicate(NamedTuple):
    study: Drawn
    truth: Float[Array, "test versus"]


class Judged(NamedTuple):
    measures: dict[str, Float[Array, ""]]
    selected: Bool[Array, "covariate"] | None
    converged: Bool[Array, ""]
    stands: Bool[Array, ""]
    """Otherwise the replicate is left to ``fit``, which has room for anything and words for what it refuses."""


class Entry(NamedTuple):
    """A model, as the device runs it."""

    pipeline: Pipeline
    maximize: bool


def draw_replicate(words: UInt32[Array, "2 2"], *, design: Design, n_test: int) -> Replicate:
    X, y, treatment, _ = draw_arrays(words[0], design=design, n=design.n)
    new, _, _, truth = draw_arrays(words[1], design=design, n=n_test)
    truth = truth.reshape(n_test, -1)
    return Replicate(read_drawn(X, y, treatment, new, truth.shape[1] + 1), truth)


def judge(replicate: Replicate, *, entries: tuple[Entry, ...], level: float | None) -> list[Judged]:
    """Every model on one replicate. Those with the same recipe share its nuisances."""
    (study, truth), judged = replicate, []
    recipes = dict.fromkeys(entry.pipeline.recipe for entry in entries)
    adjusted = {recipe: pipelines.adjusted(study, recipe) for recipe in recipes}
    for pipeline, maximize in entries:
        answer = pipeline(given := adjusted[pipeline.recipe], level)  # type: ignore[arg-type]
        found = measures.of_effects(answer.effects, truth, maximize)
        found |= {} if answer.limits is None else measures.of_limits(answer.limits, truth)
        stands = given.ordinary & answer.complete & jnp.isfinite(sum(found.values()))
        judged.append(Judged(found, answer.selected, jnp.asarray(answer.converged), stands))
    return judged


WORDS = np.zeros((2, 2), np.uint32)


def shapes(design: Design, n_test: int) -> Replicate:
    """Of one replicate. Nothing is drawn."""
    with own_settings():
        return jax.eval_shape(lambda words: draw_replicate(words, design=design, n_test=n_test), WORDS)


def _words(seeds: range, size: int) -> UInt32[np.ndarray, "item 2 2"]:
    words = np.zeros((size, *WORDS.shape), np.uint32)
    words[: len(seeds)] = [(seed_words(seed), seed_words(seed + measures.TEST_SEED_OFFSET)) for seed in seeds]
    return words


def _rows(judged: Judged, modifiers: tuple | None) -> list[dict[str, Any] | None]:
    """One model's batch. ``None`` marks a replicate that does not stand."""
    columns = {name: np.asarray(values).tolist() for name, values in judged.measures.items()}
    columns["converged"] = np.asarray(judged.converged).tolist()
    rows = [dict(zip(columns, values, strict=True), error=None) for values in zip(*columns.values(), strict=True)]
    if judged.selected is not None:
        covariates = range(judged.selected.shape[1])
        for row, mask in zip(rows, np.asarray(judged.selected).tolist(), strict=True):
            row |= measures.of_selection(tuple(compress(covariates, mask)), modifiers)
    return [row if stands else None for row, stands in zip(rows, np.asarray(judged.stands).tolist(), strict=True)]


@dataclass(frozen=True)
class Programs:
    """One design's compiled functions. Drawing is apart from fitting, which designs of one shape then share."""

    design: Design
    n_test: int
    entries: dict[Any, Entry]
    level: float | None

    def run(self, seeds: range, most: int | None, keep: Callable[[int, Any, dict], None], label: str) -> None:
        """Pass ``(seed, model's name, row)`` to ``keep`` for each fit that stands, as its batch ends."""
        drawing = Batched(draw_replicate, (("design", self.design), ("n_test", self.n_test)), batches.first_size(most))
        words = _words(seeds[: drawing.size], drawing.size)
        with own_settings():
            first = drawing.compile(WORDS)(words, np.ones(drawing.size, bool))
            if not np.asarray(first.study.ordinary).any():
                return
        item = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), first)
        static = ("entries", tuple(self.entries.values())), ("level", self.level)
        judging = batches.within_memory(Batched(judge, static, drawing.size), item)
        size = judging.size
        drawn, judged = drawing._replace(size=size).compile(WORDS), judging.compile(item)

        def batch(start: int) -> None:
            own = seeds[start : start + size]
            with own_settings():
                replicates = drawn(_words(own, size), live := np.arange(size) < len(own))
                results = jax.block_until_ready(judged(replicates, live & np.asarray(replicates.study.ordinary)))
                ordinary = np.asarray(replicates.study.ordinary).tolist()
                for name, result in zip(self.entries, results, strict=True):
                    for seed, row, is_ordinary in zip(
                        own, _rows(result, self.design.modifiers), ordinary, strict=False
                    ):
                        if row and is_ordinary:
                            keep(seed, name, row)

        width = batches.in_flight(judged) if most is None else min(batches.in_flight(judged), max(most // size, 1))
        lanes.run(batch, range(0, len(seeds), size), width=width, label=label)
