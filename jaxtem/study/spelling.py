"""Labels as people type them and programs write them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

# What R, SQL, spreadsheets, SAS and Stata write for a missing value. Polars reads them all as text.
GAP_WORDS = frozenset({"NA", "N/A", "n/a", "<NA>", "#N/A", "NULL", "null", "NaN", "nan", "."})


def tidy(label: Any) -> Any:
    """Text without the spaces around it and with its accents composed, or None if it is blank."""
    return unicodedata.normalize("NFC", label.strip()) or None if isinstance(label, str) else label


def alike(labels: Iterable) -> list:
    """The labels that differ from another only in case, spaces, the width of their letters, or type."""
    folded = [(label, "".join(unicodedata.normalize("NFKC", str(label)).split()).casefold()) for label in labels]
    counts = Counter(key for _, key in folded)
    return [label for label, key in folded if counts[key] > 1]
