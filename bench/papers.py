"""Rerun both supplements: ``python bench/papers.py [--quick] [--replicates N] [--out results] [study ...]``.

Each study prints its table, and writes its rows and a figure to the output folder.
"""

import argparse
from pathlib import Path

import li_studies as li
import park_studies as park
from matplotlib import pyplot
from measuring import show

import jaxtem

# Each study's function, its measures, and its replicates: the paper's count, or 100 where it gives none.
STUDIES = {
    "S.3": (park.s3, ["X2", "X1", "X3", "false_positives"], 200),
    "S.3-large": (park.s3_large, ["X2"], 200),
    "S.4": (park.s4, ["false positive rate"], 200),
    "S.5.1": (park.s5_1, ["regret"], 100),
    "S.5.2": (park.s5_2, ["regret"], 100),
    "S.5.3": (park.s5_3, ["regret"], 100),
    "S.5.4": (park.s5_4, ["regret"], 100),
    "S.6": (park.s6, ["seconds"], 7),
    "B.1": (li.b1, ["mse", "mae"], 100),
    "B.2": (li.b2, ["mse", "mae"], 100),
    "B.3": (li.b3, ["coverage", "width"], 100),
}
CORNERS = {
    "B.1": {"sizes": (200, 1000), "noises": ("normal",)},
    "B.2": {"sizes": (1000, 3000), "noises": ("laplace",)},
    "B.3": {"shares": (0.15,), "noises": ("normal",)},
}


def draw(results, measure: str, file: Path) -> None:
    """A panel for each family of designs. Li et al.'s many models are cut down to R-learning."""
    results = results[~results["model"].str.match("(mcm-ea|aipw|q) ")]
    families = list(results.groupby(results["design"].str.replace(r" n=\d+", "", regex=True), sort=False))
    width = min(len(families), 2 if len(families) == 4 else 3)
    height = -(-len(families) // width)
    figure, panels = pyplot.subplots(
        height, width, figsize=(4.6 * width, 3.8 * height), layout="constrained", squeeze=False
    )
    for ax, (family, rows) in zip(panels.flat, families, strict=False):
        jaxtem.plots.against_n(rows, measure, ax=ax).set_xlabel(f"Sample size ({family})")
        ax.set_yscale("log" if measure in ("regret", "mse") else "linear")
    figure.savefig(file, dpi=80)
    pyplot.close(figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=[[], *STUDIES], metavar="study", help=", ".join(STUDIES))
    parser.add_argument(
        "--quick", action="store_true", help="4 replicates for Park; for Li, one, on a corner of each table"
    )
    parser.add_argument("--replicates", type=int)
    parser.add_argument("--out", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.studies or STUDIES:
        study, measures, full = STUDIES[name]
        quick = 1 if name in CORNERS else 4
        replicates = arguments.replicates or (quick if arguments.quick else full)
        results = study(replicates, **(CORNERS.get(name, {}) if arguments.quick else {}))
        results.to_csv(arguments.out / f"{name}.csv", index=False)
        failed = results["error"].count() if "error" in results else 0
        for measure in measures:
            table = results.pivot_table(measure, "model", "design", sort=False)
            show(
                f"{name}: {measure}, {replicates} replicates, {failed} failed fits",
                table if name.startswith("B") else table.T,
            )
        if results["n"].nunique() > 1:
            draw(results, measures[0], arguments.out / f"{name}.png")
