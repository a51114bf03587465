"""Random bits from a hash of a key and a position. They cost far less to compile than a random stream does."""

import numpy as np
from jaxtyping import Float, UInt32

from .arrays import Array, namespace


def mixed(bits: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def split(key: UInt32[Array, "*key"], count: int) -> UInt32[Array, "*key count"]:
    return mixed(mixed(key)[..., None] + mixed(namespace(key).arange(1, count + 1, dtype=np.uint32)))


def uniform(key: UInt32[Array, "*key"], count: int) -> Float[Array, "*key count"]:
    """In [0, 1)."""
    return (split(key, count) >> 8).astype(np.float32) * np.float32(2**-24)
