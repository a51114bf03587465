"""A study's file, as people and programs save it, gives the clean file's study or a message that names the cause."""

import io
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxtem.study.new_rows import read_rows
from jaxtem.study.reading import read_study

RNG, N = np.random.default_rng(0), 60
FRAME = pd.DataFrame(
    {
        "weight": RNG.normal(75, 12, N).round(1),
        "income": RNG.lognormal(10, 0.5, N).round(2),
        "town": RNG.choice(["Zürich", "Bern", "St Gallen"], N),
        "ward": RNG.choice([f"ward {letter}" for letter in "abcdeé"], N),
        "arm": RNG.choice(["usual", "new"], N),
        "cured": RNG.choice(["Yes", "No"], N),
    }
)
SOME = np.arange(N) % 3 == 0
pytestmark = [pytest.mark.parametrize("library", [pd, pl]), pytest.mark.filterwarnings("error")]


def saved(column=None, change=None, **options):
    frame = FRAME.assign(
        **{column: FRAME[column].astype(object).mask(SOME, FRAME[column].map(change))} if column else {}
    )
    return frame.to_csv(index=False, **options)


def read(text, library):
    frame = library.read_csv(io.BytesIO(text.encode()))
    return read_study(frame[["weight", "income", "town"]], frame["cured"], frame["arm"], groups=frame["ward"])


def decomposed(text):
    return unicodedata.normalize("NFD", text)


HARMLESS = {
    "clean": saved(),
    "from Excel": "\ufeff" + saved(lineterminator="\r\n"),
    "padded levels": saved("town", " {}\u00a0".format),
    "padded clusters": saved("ward", "{} ".format),
    "padded answers": saved("cured", lambda text: f" {text.upper()}"),
    "accents from a Mac": saved("town", decomposed),
    "accents in clusters": saved("ward", decomposed),
}


@pytest.mark.parametrize("file", HARMLESS)
def test_a_harmless_difference_gives_the_same_study(file, library):
    study = read(HARMLESS[file], library)
    expected = np.column_stack([FRAME.weight, FRAME.income, pd.factorize(FRAME.town)[0]])
    np.testing.assert_array_equal(study.covariates.table(np.arange(3)).values, expected)
    np.testing.assert_array_equal(study.y, FRAME.cured == "Yes")
    np.testing.assert_array_equal(study.clusters, pd.factorize(FRAME.ward)[0])
    new = FRAME.assign(town=FRAME.town.map(decomposed))
    np.testing.assert_array_equal(read_rows(new, study.covariates.schema, np.arange(3))[0], expected)


NAMED = {
    "thousands": (saved("income", "{:,}".format), "'income' of X holds numbers as text.*thousands="),
    "units": (saved("weight", "{} kg".format), "'weight' of X holds numbers as text.* kg'"),
    "a formula's error": (saved("weight", lambda _: "#DIV/0!"), "'weight'.*beside '#DIV/0!'"),
    "a row of totals": (saved() + "4500,1500000,,,Total,\n", "Arm 'Total' of treatment has 1 row"),
    "an arm from R": (saved("arm", lambda _: "NA"), "treatment (has 20 missing|is 'NA' in 20 rows)"),
    "a cluster from R": (saved("ward", lambda _: "NA"), "groups has 20 .*missing"),
    "arms in capitals": (saved("arm", str.upper), "arms .*'NEW'.* differ only in case"),
    "levels in capitals": (saved("town", str.upper), "levels .*'BERN'.* in column 'town' of X differ only in case"),
    "doubled spaces": (saved("town", lambda text: text.replace(" ", "  ")), "'St  Gallen'.* in column 'town'"),
    "clusters in capitals": (saved("ward", str.title), "labels .*'Ward .* of groups differ only in case"),
}


@pytest.mark.parametrize("file", NAMED)
def test_any_other_difference_is_named(file, library):
    text, message = NAMED[file]
    with pytest.raises((ValueError, TypeError, UserWarning), match=message):
        read(text, library)


def test_declared_levels_may_differ_only_in_case_and_may_be_called_na(library):
    genotype, region = np.resize(["AA", "Aa", "aa", None], N), np.resize(["NA", "EU", "NA"], N)
    frame = pd.DataFrame({"genotype": genotype, "region": region}).astype("category")
    frame = frame if library is pd else pl.from_pandas(frame).cast({"genotype": pl.Enum(["aa", "Aa", "AA"])})
    study = read_study(frame[["genotype"]], FRAME.weight, FRAME.arm, strata=frame["region"])
    assert study.covariates.schema.levels == {0: ["AA", "Aa", "aa", None]}
    assert list(study.strata_labels) == ["NA", "EU"]
