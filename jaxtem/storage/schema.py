"""The records that a model file may hold: the name of each in the file, its class today, and its arrays' shapes.

A record's fields are those of its dataclass or named tuple, or an estimator's options. One that a file lacks takes
its default. So a class can be renamed or moved, and can gain a field, with no change to any file.
"""

import pkgutil
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class Record(NamedTuple):
    name: str
    """What files call it. This never changes."""
    location: str
    """The class, within the package."""
    shapes: str = ""
    """``field[axis, ...]`` for arrays and lists. An axis has one length in a record or, if capitalised, in a file."""
    implied: Callable[[Any], dict[str, int]] | None = None
    """The lengths of axes that follow from other fields."""
    renamed: Mapping[str, str] = MappingProxyType({})
    """The attribute that now holds a field, by the field's name in files."""

    @property
    def kind(self) -> type:
        return pkgutil.resolve_name(f"jaxtem.{self.location}")

    @property
    def axes(self) -> dict[str, list[str]]:
        return {field: axes.split(", ") for field, axes in re.findall(r"(\w+)\[(.*?)\]", self.shapes)}


def _curve_axes(curves: Any) -> dict[str, int]:
    return {"column": 1 + sum(basis.table.shape[1] for basis in curves.bases), "entry": curves.coef.size}


def _function_axes(function: Any) -> dict[str, int]:
    return {"column": len(function.layout.owners())}


RECORDS = (
    # Estimators and their options.
    Record("selector", "estimators.selector:ModifierSelector"),
    Record("cate", "estimators.cate:RobustCATE"),
    Record("owl", "estimators.owl:OutcomeWeightedRule"),
    Record("policy tree", "estimators.tree:PolicyTree"),
    Record("additive options", "learners.additive:Additive"),
    Record("boosting options", "learners.boosting:Boosting"),
    Record("forest options", "learners.forest:Forest"),
    Record("network options", "learners.network:Network"),
    # The user's data, and what was found in it.
    Record("frame", "study.new_rows:Frame", "columns[Used]"),
    Record("covariates", "study.covariates:Schema", "labels[Covariate]"),
    Record("gaps", "study.gaps:Gaps", "limits[2, Covariate] coded[Covariate]"),
    Record("arms", "study.arms:Arms", "labels[Arm]"),
    Record("effect", "estimators.state:Effect"),
    Record("findings", "estimators.findings:Findings"),
    Record("means", "reports.averages:Means", "estimate[mean] covariance[mean, mean]"),
    Record("facts", "reports.summary:Facts", "counts[Arm] overlap[Arm, 2]"),
    Record("path", "recipes.penalised:PathRecord", "traced[traced] norms[lambda, traced]"),
    Record("selection", "recipes.selection:Selection"),
    # Fitted functions.
    Record("averaged", "learners.surfaces:Averaged"),
    Record("guide", "learners.surfaces:Guide", "allocation[Arm] shift[contrast]"),
    Record("averaged band", "learners.surfaces:AveragedBand", "allowance[contrast, contrast]"),
    Record("baseline", "recipes.baseline:Baseline", "shares[Arm] limits[2]"),
    Record("surface", "learners.surfaces:Surface"),
    Record("coding", "learners.surfaces:Coding", "origin[covariate] scale[covariate]"),
    Record("function", "learners.sheets:Function", "coef[index, lane, column]", _function_axes),
    Record(
        "terms", "learners.sheets:Layout", "curves[curve] means[curve, ramp] pairs[pair, 2] factors[k] known[k, level]"
    ),
    Record(
        "corners", "kernels.corners:Corners", "covariates[c, 3] middle[c, 3] reach[c, 3] mean[c, 3] deviation[c, 3]"
    ),
    Record(
        "scales",
        "kernels.terms:Scales",
        "knots[x, knot] line[x, knot] scores[x, knot] means[x, ramp] leading[x, f, ramp]",
    ),
    Record(
        "spread", "kernels.uncertainty:Spread", "directions[d, column] joint[i, d, i, d] means[column] metric[i, i]"
    ),
    Record("basis", "learners.bases:Basis", "table[knot, column] kinds[column]"),
    Record(
        "curves",
        "learners.curves:Curves",
        "columns[term] bases[term] coef[column, contrast] covariance[entry, entry]",
        _curve_axes,
    ),
    Record("features", "learners.features:Features", "source[k] level[k] low[k] high[k] mean[k] scale[k]"),
    Record("bins", "learners.boosting:Binning"),
    Record(
        "boosted trees",
        "learners.boosting:Boosted",
        "constant[contrast] feature[tree, depth, node] cut[tree, depth, node] leaf[tree, leaf, contrast]",
    ),
    Record("forests", "learners.forest:Forests", "forests[contrast] rotation[contrast, contrast]"),
    Record("networks", "learners.network:Networks", "constant[contrast]"),
    Record("kernel machine", "estimators.owl:Machine", "support[vector, feature] dual[vector]"),
    Record("rule", "reports.rule:Tree", "costs[Arm]"),
    Record("node", "recipes.policy_tree:Node", "means[Arm]"),
    Record("split", "recipes.splits:Split"),
    Record("resampled band", "learners.bands:Resampled"),
    # Fitted by the releases that wrote format 1.
    Record("blend", "learners.format1:Blend"),
    Record("blend band", "learners.format1:BlendBand"),
    Record("arm models", "learners.format1:ArmModels", "additive[Arm] links[Arm] trees[Arm]"),
    Record("interactions", "learners.format1:Interactions"),
    Record("products", "learners.format1:Products", "pairs[product, 2] centres[product, 2]"),
)
