"""``screen`` on a PLINK file beside ``plink2 --glm interaction``: ``python bench/genotypes.py``. plink2 is on the PATH.

2000 people and 200,000 variants with 1% missing calls. Twenty variants modify the effect. Both read the file.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import create_bed, open_bed
from measuring import fresh, seconds, show, warm

import jaxtem

PEOPLE, VARIANTS, MODIFIERS, PIECE = 2000, 200_000, 20, 10_000


def write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    with create_bed(folder / "study.bed", PEOPLE, VARIANTS) as writer:
        for start in range(0, VARIANTS, PIECE):
            frequencies = np.float32(rng.uniform(0.05, 0.5, (PIECE, 1)))
            calls = (rng.random((2, PIECE, PEOPLE), np.float32) < frequencies).sum(axis=0, dtype=np.int8)
            if not start:
                leading = calls[:MODIFIERS].T
                effect = (leading - leading.mean(axis=0)) / leading.std(axis=0) @ np.linspace(0.2, 0.6, MODIFIERS)
            calls[rng.random(calls.shape, np.float32) < 0.01] = -127
            for variant in calls:
                writer.write(variant)
    arm, bed = rng.integers(2, size=PEOPLE), open_bed(folder / "study.bed")
    people = {"#FID": bed.fid, "IID": bed.iid, "y": (arm - 0.5) * effect + rng.normal(size=PEOPLE), "arm": arm}
    pd.DataFrame(people).to_csv(folder / "people.tsv", sep="\t", index=False)


def screen(folder: Path) -> pd.DataFrame:
    people = pd.read_csv(folder / "people.tsv", sep="\t")
    return jaxtem.screen(open_bed(folder / "study.bed"), people["y"], treatment=people["arm"])


def first_call(folder: str) -> float:
    return seconds(lambda: screen(Path(folder)))


def plink(folder: Path, threads: int) -> None:
    options = (
        "--bfile study --pheno people.tsv --pheno-name y --covar people.tsv --covar-name arm "
        f"--glm interaction --threads {threads}"
    )
    subprocess.run(["plink2", *options.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def compare(folder: Path) -> None:
    theirs = min(seconds(lambda count=count: plink(folder, count)) for count in {1, os.cpu_count()})
    times = {"plink2": theirs, "screen, warm": warm(lambda: screen(folder))}
    times["screen, first call"] = fresh(first_call, str(folder))
    show("2000 x 200,000", {name: {"s": time, "times faster": theirs / time} for name, time in times.items()})

    table = pd.read_csv(folder / "plink2.y.glm.linear", sep="\t", usecols=["ID", "TEST", "P"])
    both = pd.DataFrame({"plink2": table.query("TEST == 'ADDxarm'").set_index("ID")["P"]})
    both["screen"] = screen(folder)["p_value"]
    hits = both[(both < 0.05 / VARIANTS).any(axis=1)]
    print(f"\nHits at Bonferroni's level: {(hits < 0.05 / VARIANTS).sum().to_dict()}")
    print(f"Spearman's correlation among them: {hits.corr('spearman').iloc[0, 1]:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write(Path(name))
        compare(Path(name))
