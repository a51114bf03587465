"""The manual's code and the examples run as they are."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_pages_code_runs(page, tmp_path, python):
    (tmp_path / "page.py").write_text("\n".join(BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    process = python("page.py")
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    assert page.name != "tutorial.md" or "The personal rule helps" in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["nhefs.py"], "1,566 rows"), (["genotypes.py", 3000], "rs1000"), (["outliers.py"], "Correlation")],
    ids=["nhefs", "genotypes", "outliers"],
)
def test_an_example_runs(arguments, expected, python):
    process = python(ROOT / "examples" / arguments[0], *arguments[1:])
    assert expected in process.communicate(timeout=300)[0] and process.returncode == 0
