import threading

import numpy as np
import pytest

from jaxtem.kernels import arrays


@pytest.mark.parametrize("shape", [(3, 67, 70_001), (67, 70_001, 3), (5, 1_000_003, 1)])
def test_a_shared_product_is_the_product_on_any_number_of_cores(shape, monkeypatch):
    rng = np.random.default_rng(0)
    left, right = rng.random(shape[:2], np.float32), rng.random(shape[1:], np.float32)
    shared = arrays.product(left, right)
    np.testing.assert_allclose(shared, left.astype(float) @ right, rtol=1e-3)
    with arrays._threaded:
        np.testing.assert_array_equal(arrays.product(left, right), shared)


@pytest.mark.filterwarnings("error")
def test_large_slices_run_on_other_threads_in_order_and_under_the_callers_error_state():
    stack, threads = np.arange(2**22, dtype=np.float32).reshape(16, -1), set()

    def inverse(piece):
        threads.add(threading.get_ident())
        return {"top": piece.max(), "infinite": 1 / (0 * piece)}

    with np.errstate(divide="ignore"):
        found = arrays.in_turn(inverse, stack)
    np.testing.assert_array_equal(found["top"], stack[:, -1])
    assert np.isinf(found["infinite"]).all() and len(threads) > 1
