"""Does quitting smoking change weight, and for whom? NHEFS, as prepared by Hernán and Robins."""

from causaldata import nhefs_complete

import jaxtem

people = nhefs_complete.load_pandas().data
X = people[["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]]
arm = people["qsmk"].map({0: "kept smoking", 1: "quit"})

model = jaxtem.ModifierSelector(reference="kept smoking", maximize=False)
model.fit(X, people["wt82_71"].rename("weight gain (kg)"), treatment=arm)
print(model.summary())
