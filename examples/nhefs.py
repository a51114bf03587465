"""Does quitting smoking change weight, and for whom? ``python examples/nhefs.py [PICTURE]``

NHEFS is an observational study, as prepared by Hernán and Robins.
"""

import sys

from causaldata import nhefs_complete

import jaxtem

people = nhefs_complete.load_pandas().data
labels = {
    "sex": ["male", "female"],
    "race": ["white", "other"],
    "exercise": ["much", "moderate", "little or none"],
    "active": ["very", "moderately", "inactive"],
}
X = people[["age", "school", "smokeintensity", "smokeyrs", "wt71"]].assign(
    **{name: people[name].cat.rename_categories(levels) for name, levels in labels.items()}
)
X = X.rename(
    columns={
        "school": "school years",
        "smokeintensity": "cigarettes a day",
        "smokeyrs": "years smoked",
        "wt71": "weight in 1971",
    }
)
arm = people["qsmk"].map({0: "kept smoking", 1: "quit"})

model = jaxtem.ModifierSelector(reference="kept smoking", maximize=False)
model.fit(X, people["wt82_71"].rename("weight gain (kg)"), treatment=arm)
print(model.summary())
print("\nBalance: standardised differences between the arms, before and after weighting")
print(model.balance().round(3))
print("\nEffect on those who quit")
print(model.average_effects(target="treated").round(2))

if sys.argv[1:]:
    from jaxtem import plots

    plots.subgroups(model, ["sex", "active"]).figure.savefig(sys.argv[1], dpi=90)
