"""The array type of every kernel's signature."""

from typing import Any, TypeAlias

# Kernels get tracers under jit and NumPy arrays from the host, and no static type covers both.
Array: TypeAlias = Any
