"""The real studies: ``python bench/real_studies.py DATA``."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import real_data
from measuring import seconds, show

import jaxtem

COLD_STARTS = {
    "ModifierSelector": "import jaxtem; jaxtem.ModifierSelector().fit(X, y, treatment=arm).predict(X, 1)",
    "RobustCATE": "import jaxtem; jaxtem.RobustCATE().fit(X, y, treatment=arm).predict(X, 1)",
    "CausalForestDML": "import econml.dml as e; e.CausalForestDML(discrete_treatment=True).fit(y, arm, X=X).effect(X)",
}


def cold_start(folder: str, code: str) -> float:
    read = f"import real_data; X, y, k = real_data.actg175({str(Path(folder).resolve())!r}); arm = k['treatment']"
    command = [sys.executable, "-W", "ignore", "-c", f"{read}; {code}"]
    return np.median(
        [seconds(lambda: subprocess.run(command, cwd=Path(__file__).parent, check=True)) for _ in range(3)]
    )


def across_seeds(folder: str) -> dict:
    X, y, keywords = real_data.actg175(folder)
    arm = keywords["treatment"].map(real_data.ACTG_ARMS)
    results = [
        jaxtem.evaluate(jaxtem.ModifierSelector(random_state=s), X, y, treatment=arm, random_state=s) for s in range(10)
    ]
    advice = np.array(
        [jaxtem.ModifierSelector(random_state=s).fit(X, y, treatment=arm).recommend(X) for s in range(10)]
    )
    print(results[0].verdict)
    return {
        "distinct verdicts": len({result.verdict for result in results}),
        "least gain": min(result.gain for result in results),
        "greatest gain": max(result.gain for result in results),
        "most recommendations changed": (advice[:, None] != advice).mean(axis=2).max(),
    }


def losses_chosen(X, y, keywords, runs: int = 10) -> dict:
    """How often each loss is chosen, with another seed and order of the rows each time."""
    chosen = []
    for seed in range(runs):
        order = np.random.default_rng(seed).permutation(len(y))
        shuffled = {name: np.asarray(each)[order] for name, each in keywords.items()}
        model = jaxtem.ModifierSelector(random_state=seed)
        chosen.append(
            model.fit(pd.DataFrame(X).iloc[order].reset_index(drop=True), np.asarray(y)[order], **shuffled).loss_
        )
    return {loss: chosen.count(loss) for loss in ("squared", "huber")}


if __name__ == "__main__":
    folder = sys.argv[1]
    studies = {name: getattr(real_data, name)(folder) for name in ("actg175", "star", "hillstrom", "hypertension")}
    for data in map(jaxtem.designs.outliers(1000).sample, range(2)):
        studies[f"outliers {len(studies) - 4}"] = data.X, data.y, {"treatment": data.treatment}
    show("The choice of loss", {name: losses_chosen(*study) for name, study in studies.items()})
    show(
        "ACTG 175: a fresh process, from import to predictions",
        {name: {"s": cold_start(folder, code)} for name, code in COLD_STARTS.items()},
    )
    show("ACTG 175 over 10 seeds", {"ModifierSelector": across_seeds(folder)})
    for study, reference in (("actg175", 0), ("star", "regular"), ("hillstrom", "No E-Mail"), ("hypertension", 0)):
        X, y, keywords = getattr(real_data, study)(folder)
        for estimator in (jaxtem.ModifierSelector, jaxtem.RobustCATE):
            model = estimator(reference=reference).fit(X, y, **keywords)
            table = model.average_effects()
            table["mean prediction"] = [model.predict(X, arm).mean() for arm in table.index]
            show(
                f"{study}, {len(X)} rows: {estimator.__name__}, {model.loss_} loss, {getattr(model, 'selected_', '')}",
                table,
            )
    paper = jaxtem.RobustCATE(method="r", learner="boosting", loss="lad", maximize=False).fit(X, y, **keywords)
    print("\nLi et al.'s hypertension analysis, with the incomplete rows kept", paper.summary(), sep="\n")
