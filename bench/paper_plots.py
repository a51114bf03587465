"""Figures of the papers' studies, from ``simulate``'s rows."""

from matplotlib import pyplot

from jaxtem import plots

LOGARITHMIC = ("regret", "mse", "seconds")


def _grid(panels: dict, width: int, x: str, share_y: bool | str):
    """``panels`` maps a title to rows and their measure. One legend serves all."""
    height = -(-len(panels) // width)
    figure, axes = pyplot.subplots(
        height,
        width,
        figsize=(max(3.4 * width, 5), 2.7 * height + 0.6),
        layout="constrained",
        squeeze=False,
        sharey=share_y,
    )
    for ax, (title, (rows, measure)) in zip(axes.flat, panels.items(), strict=True):
        legend = plots.against_n(rows, measure, ax=ax).get_legend()
        ax.set(xlabel=x, title=title, yscale="log" if measure in LOGARITHMIC else "linear")
        if not figure.legends:
            labels = [text.get_text() for text in legend.texts]
            figure.legend(ax.containers, labels, loc="outside upper center", ncols=3 * width, frameon=False)
        legend.remove()
    return figure


def park(results, measures):
    """A panel for each family of designs and each measure."""
    families = results.groupby(results["design"].str.replace(r" n=\d+", "", regex=True), sort=False)
    panels = {
        f"{family}: {measure}" if measures[1:] else family: (rows, measure)
        for family, rows in families
        for measure in measures
    }
    return _grid(panels, min(len(panels), 4), "Sample size", "col" if measures[1:] else True)


def li(ours, theirs, measure):
    """Ours above the paper's, with normal outliers, and a column for each method."""
    by_share, panels = measure == "coverage", {}
    for source, rows in {"jaxtem": ours, "Li et al.": theirs}.items():
        rows = rows[rows["design"].str.startswith("normal")]
        x = rows["design"].str.split("=").str[1].astype(float) * (100 if by_share else 1)
        method, _, learner = rows["model"].str.partition(" ").T.to_numpy()
        rows = rows.assign(n=x, seed=0, model=learner)
        for each in ("mcm-ea", "r", "aipw"):
            panels[f"{source}: {each}"] = rows[method == each], measure
    return _grid(panels, 3, "Outliers, %" if by_share else "Sample size", True)
