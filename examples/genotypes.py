"""Screen simulated genotypes from a memory-mapped file, with ancestry kept: ``python examples/genotypes.py [SNPs]``."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxtem

n, p = 1000, int(sys.argv[1]) if sys.argv[1:] else 50_000
rng = np.random.default_rng(0)
ancestry, arm = rng.integers(2, size=n), rng.integers(2, size=n)
frequencies = (rng.uniform(0.1, 0.5, p) + rng.normal(0, 0.05, (2, p))).clip(0.01, 0.99)

with tempfile.TemporaryDirectory() as folder:
    genotypes = np.lib.format.open_memmap(Path(folder, "genotypes.npy"), "w+", np.int8, (n, p))
    for row, group in zip(genotypes, ancestry, strict=True):
        row[:] = np.where(rng.random(p) < 0.01, -1, rng.binomial(2, frequencies[group]))
    clinical = pd.DataFrame({"age": rng.uniform(30, 80, n), "pc1": ancestry + rng.normal(0, 0.05, n)})
    y = clinical["age"] / 20 + arm * (ancestry + (genotypes[:, p // 3] > 0) * 1.5) + rng.normal(size=n)

    X = jaxtem.Columns(genotypes, names=[f"rs{k}" for k in range(p)], missing=-1, extra=clinical)
    screened = jaxtem.screen(X, y, treatment=arm, keep=["pc1"])
    print(screened.nsmallest(5, "p_value"), end="\n\n")
    print(jaxtem.ModifierSelector(keep=["pc1"]).fit(X, y, treatment=arm).summary())

jaxtem.plots.manhattan(screened[:p], groups=1 + np.arange(p) * 22 // p).figure.savefig("manhattan.png")
jaxtem.plots.qq(screened).figure.savefig("qq.png")
