"""How often ``evaluate`` claims a gain, and what it costs: ``python bench/decisions.py [replicates]``."""

import sys
from dataclasses import replace

import numpy as np
from joblib import Parallel, cpu_count, delayed
from measuring import show, warm

import jaxtem
from jaxtem import ModifierSelector, RobustCATE, designs


def claims(design, model, replicates: int) -> dict:
    """The true gain is that of the held-out recommendations, against the arm that is truly best."""

    def one(seed):
        data = design.sample(seed)
        result = jaxtem.evaluate(model, data.X, data.y, treatment=data.treatment)
        effect = data.effect.astype(float)
        gain = np.mean(effect * result.recommendations.to_numpy()) - max(effect.mean(), 0)
        return (
            result.helps,
            result.gain_interval[0] <= gain <= result.gain_interval[1],
            result.rate["lower"].iloc[0] > 0,
        )

    def several(seeds):
        return [one(seed) for seed in seeds]

    batches = np.array_split(range(replicates), cpu_count())
    shares = np.vstack(Parallel(-1)(delayed(several)(seeds) for seeds in batches)).mean(axis=0)
    return dict(zip(("claims a gain", "covers the true gain", "RATE above zero"), shares, strict=True))


if __name__ == "__main__":
    data, selector = designs.three_modifiers(500, 200).sample(1), ModifierSelector()
    study = {"X": data.X, "y": data.y, "treatment": data.treatment}
    times = {"fit": warm(lambda: selector.fit(**study)), "evaluate": warm(lambda: jaxtem.evaluate(selector, **study))}
    times["stability(100)"] = warm(selector.stability)
    show("Warm cost at 500 x 200", {name: {"s": time, "fits": time / times["fit"]} for name, time in times.items()})

    replicates, equal = int(sys.argv[1]) if sys.argv[1:] else 200, designs.no_modifiers(500, 50)
    nulls = {"equal arms": equal, "one arm better": replace(equal, effect=lambda X: 0.2)}
    models = {"default": selector, "cv": ModifierSelector(selection="cv"), "boosting": RobustCATE(learner="boosting")}
    rows = {("three_modifiers", "default"): claims(designs.three_modifiers(500, 50), selector, replicates)}
    rows |= {
        (name, label): claims(design, model, replicates)
        for name, design in nulls.items()
        for label, model in models.items()
    }
    show(f"evaluate at 500 x 50, {replicates} replicates", rows)
