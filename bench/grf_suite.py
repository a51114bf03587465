"""RobustCATE beside grf's causal forest, on grf's own designs: ``python bench/grf_suite.py FOLDER [FIRST_SEED SEEDS]``.

With seeds, ``Rscript`` first draws the data into the folder and fits grf. Without, the folder's files are used.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import seconds, show

import jaxtem


def compare(file: Path) -> dict:
    data = pd.read_csv(file)
    train, test = data[data["grf"].isna()], data[data["grf"].notna()]
    model, answer = jaxtem.RobustCATE(), {}

    def job():
        model.fit(train.filter(like="x.").to_numpy(), train["y"].to_numpy(), treatment=train["arm"].to_numpy())
        X = test.filter(like="x.").to_numpy()
        answer.update(effect=model.predict(X), limits=model.predict_interval(X))

    taken, truth, (design, strength, _) = seconds(job), test["effect"], file.stem.split("_")
    return {
        "design": design,
        "strength": "strong" if strength == "1" else "weak",
        "mse": np.mean((answer["effect"] - truth) ** 2),
        "grf's mse": np.mean((test["grf"] - truth) ** 2),
        "covers": np.mean((answer["limits"][0] <= truth) & (truth <= answer["limits"][1])),
        "grf covers": np.mean(abs(test["grf"] - truth) <= 1.96 * np.sqrt(test["grf_variance"])),
        "seconds": taken,
        "grf's seconds": data["seconds"][0],
    }


def report(files: list[Path]) -> None:
    means = pd.DataFrame(map(compare, files)).groupby(["strength", "design"]).mean()
    means["ratio"] = means["mse"] / means["grf's mse"]
    show("By design", means[["ratio", "covers"]].unstack("design"))
    overall = means.groupby("strength").mean().assign(ratio=np.exp(np.log(means["ratio"]).groupby("strength").mean()))
    show("Over designs; the ratio of the MSEs is a geometric mean", overall.drop(columns=["mse", "grf's mse"]))


if __name__ == "__main__":
    if sys.argv[2:]:
        Path(sys.argv[1]).mkdir(exist_ok=True)
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), *sys.argv[1:]], check=True)
    found = sorted(Path(sys.argv[1]).glob("*.csv"))
    compare(found[0])
    report(found)
