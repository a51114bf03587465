"""The public data sets, read from a folder that holds the files named in docs/figures.md."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

ACTG = "age wtkg hemo homo drugs karnof oprior z30 preanti race gender str2 symptom cd40 cd80"
ACTG_ARMS = {0: "zidovudine", 1: "zidovudine + didanosine", 2: "zidovudine + zalcitabine", 3: "didanosine"}


def actg175(folder):
    data = pd.read_csv(Path(folder, "actg175.csv"))
    return data[ACTG.split()], data.cd420 - data.cd40, {"treatment": data.arms}


def star(folder):
    data = pd.read_csv(Path(folder, "star.csv")).dropna(subset=["stark", "readk", "mathk"])
    X = data[["gender", "ethnicity", "birth", "lunchk", "schoolk"]]
    return X, data.readk + data.mathk, {"treatment": data.stark, "strata": data.schoolidk}


def hillstrom(folder):
    data = pd.read_csv(Path(folder, "hillstrom.csv.gz"))
    return data.drop(columns=["segment", "visit", "conversion", "spend"]), data.spend, {"treatment": data.segment}


def hypertension(folder):
    data = pd.read_csv(Path(folder, "hypertension.csv")).dropna(subset="avgsysbp")
    return data.drop(columns=["Studyid", "D", "avgsysbp", "avgdiasbp"]), data.avgsysbp, {"treatment": data.D}


def ihdp(folder):
    """Ten of (X, y, treatment, true effect)."""
    for number in range(1, 11):
        data = pd.read_csv(Path(folder, "ihdp", f"ihdp_npci_{number}.csv"))
        yield data.filter(regex=r"^x\d"), data.y_factual, data.treatment, (data.mu1 - data.mu0).to_numpy()


def acic():
    """Instances 1 to 5 of ACIC 2016, from the files in the causallib package."""
    folder = Path(find_spec("causallib").origin).parent / "datasets" / "data" / "acic_challenge_2016"
    X = pd.read_csv(folder / "x.csv")
    for number in range(1, 6):
        data = pd.read_csv(folder / f"zymu_{number}.csv")
        yield X, np.where(data.z, data.y1, data.y0), data.z, (data.mu1 - data.mu0).to_numpy()
