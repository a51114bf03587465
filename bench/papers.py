"""Rerun both supplements: ``python bench/papers.py [--quick] [--replicates N] [--out results] [study ...]``.

Each study prints its table, and writes its rows and a figure to the output folder.
"""

import argparse
from pathlib import Path

import li_studies as li
import pandas as pd
import paper_plots
import park_studies as park
from measuring import show

# Each study's function, its measures, and its replicates: the paper's count, or 100 where it gives none.
STUDIES = {
    "S.3": (park.s3, ["X1", "X2", "X3", "false_positives"], 200),
    "S.3-large": (park.s3_large, ["X2"], 200),
    "S.4": (park.s4, ["false positive rate"], 200),
    "S.5.1": (park.s5_1, ["regret"], 100),
    "S.5.2": (park.s5_2, ["regret"], 100),
    "S.5.3": (park.s5_3, ["regret"], 100),
    "S.5.4": (park.s5_4, ["regret"], 100),
    "S.5.4-bases": (park.s5_4_bases, ["regret"], 100),
    "S.6": (park.s6, ["seconds"], 200),
    "B.1": (li.b1, ["mse", "mae"], 100),
    "B.2": (li.b2, ["mse", "mae"], 100),
    "B.3": (li.b3, ["coverage", "width"], 100),
}
CORNERS = {
    "B.1": {"sizes": (200, 1000), "noises": ("normal",)},
    "B.2": {"sizes": (1000, 3000), "noises": ("laplace",)},
    "B.3": {"shares": (0.15,), "noises": ("normal",)},
}


def report(name: str, results: pd.DataFrame, folder: Path) -> None:
    measures, is_li = STUDIES[name][1], name in CORNERS
    flagged = f", {(~results['converged']).sum()} fits failed or did not converge" if "converged" in results else ""
    for measure in measures:
        table = results.pivot_table(measure, "model", "design", sort=False)
        show(f"{name}: {measure}, {results['seed'].nunique()} replicates{flagged}", table if is_li else table.T)
    if is_li:
        published = li.published(name, measures[0])
        show(f"{name}: {measures[0]} in the paper", published.pivot_table(measures[0], "model", "design", sort=False))
        paper_plots.li(results, published, measures[0]).savefig(folder / f"{name}.png", dpi=80)
    elif results["n"].nunique() > 1:
        paper_plots.park(results, measures).savefig(folder / f"{name}.png", dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=[[], *STUDIES], metavar="study", help=", ".join(STUDIES))
    parser.add_argument(
        "--quick", action="store_true", help="2 replicates for Park; for Li, one, on a corner of each table"
    )
    parser.add_argument("--replicates", type=int)
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--redraw", action="store_true", help="report the rows that are already in the output folder")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.studies or STUDIES:
        (study, _, full), file = STUDIES[name], arguments.out / f"{name}.csv"
        if not arguments.redraw:
            replicates = arguments.replicates or ((1 if name in CORNERS else 2) if arguments.quick else full)
            study(replicates, **(CORNERS.get(name, {}) if arguments.quick else {})).to_csv(file, index=False)
        report(name, pd.read_csv(file), arguments.out)
