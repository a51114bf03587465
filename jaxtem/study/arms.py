"""The user's arm labels, and which contrast a call means."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .messages import plain, some


@dataclass(frozen=True)
class Arms:
    """``labels`` is in the order of the internal codes. ``reference`` is a code, or None if it would be a guess."""

    labels: list
    reference: int | None

    @classmethod
    def with_reference(cls, labels: list, reference: Any) -> "Arms":
        if reference is not None:
            return cls(labels, cls(labels, None).code(reference, "reference"))
        return cls(labels, None if any(isinstance(label, str) for label in labels) else labels.index(min(labels)))

    @property
    def order(self) -> list[int]:
        """The codes as tables list them: sorted by label."""
        return sorted(range(len(self.labels)), key=lambda code: (isinstance(self.labels[code], str), self.labels[code]))

    @property
    def listing(self) -> str:
        return some((self.labels[code] for code in self.order), len(self.labels))

    @property
    def baseline(self) -> int:
        """The arm that labelled output compares with: the reference, or else the first label."""
        return self.order[0] if self.reference is None else self.reference

    def code(self, label: Any, argument: str) -> int:
        if np.ndim(label) or (label := plain(label)) not in self.labels:
            raise ValueError(f"{argument}={label!r} is not an arm. The arms are {self.listing}.")
        return self.labels.index(label)

    def name(self, codes: np.ndarray) -> np.ndarray:
        has_text = any(isinstance(label, str) for label in self.labels)
        return np.array(self.labels, dtype=object if has_text else None)[codes]

    def contrast(self, arm: Any, versus: Any) -> np.ndarray:
        """+1 for ``arm`` and -1 for ``versus``."""
        against = self.reference if versus is None else self.code(versus, "versus")
        if against is None:
            raise ValueError(
                f"The arms are {self.listing}, and the sign of an effect depends on which is the control. "
                "Pass versus= here, or reference= to the constructor."
            )
        if arm is None and len(self.labels) > 2:
            raise ValueError(f"There are {len(self.labels)} arms: {self.listing}. Say which one with arm=.")
        unit = np.eye(len(self.labels))
        return unit[1 - against if arm is None else self.code(arm, "arm")] - unit[against]
