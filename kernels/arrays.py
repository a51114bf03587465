"""Control flow and indexing that work alike under ``jit`` and on NumPy arrays too few to repay compilation.

A kernel takes its namespace from its arguments, and its loops from here. No other module asks which kind it has.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.special
from jax import lax
from scipy import sparse

# Kernels get tracers under jit and NumPy arrays from the host, and no static type covers both.
Array: TypeAlias = Any
# Threads repay their start on this many values in all, and this many in each slice. More only wait for memory.
THREADED_WORK, THREADED_SLICE, MOST_THREADS = 2**22, 2**16, 8
_threaded = threading.Lock()
FEW_BINS = 256


def _on_host(*trees: Any) -> bool:
    return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """``jax.numpy`` if any array among the arguments is JAX's, and otherwise ``numpy``."""
    return np if _on_host(trees) else jnp


def single(values: Any) -> Array:
    """As an array in single precision."""
    return namespace(values).asarray(values, np.float32)


def linalg(matrix: Array) -> Any:
    """SciPy's factorisations, or JAX's, which have the same signatures."""
    return scipy.linalg if _on_host(matrix) else jax.scipy.linalg


def special(values: Array) -> Any:
    """SciPy's special functions, or JAX's."""
    return scipy.special if _on_host(values) else jax.scipy.special


def t_quantile(freedom: Array, probability: float) -> Array:
    """Of Student's t, above its median. JAX has none, so there the distribution's tail is inverted by bisection."""
    if _on_host(freedom):
        return scipy.special.stdtrit(float(freedom), probability)
    # Beyond this the tail loses digits in single precision, and the quantile is linear in one over the freedom.
    near, normal = jnp.minimum(freedom, 100.0), scipy.special.ndtri(probability)

    def narrow(step: Array, quantile: Array) -> Array:
        tail = jax.scipy.special.betainc(near / 2, 0.5, near / (near + quantile**2)) / 2
        return quantile * jnp.exp(jnp.where(tail > 1 - probability, 4, -4) * 0.5**step)

    return normal + (lax.fori_loop(0, 24, narrow, jnp.float32(1)) - normal) * near / freedom


def repeat(count: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """``state = step(index, state)``, ``count`` times."""
    if not _on_host(count, state):
        return lax.fori_loop(0, count, step, state)
    for index in range(count):
        state = step(index, state)
    return state


def as_long_as(unfinished: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    """``state = step(state)``, while ``unfinished(state)``."""
    if not _on_host(state):
        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def until_done(step: Callable[[Any], tuple[Array, Any, Any]], state: Any) -> Any:
    """``done, state, result = step(state)``, at least once, and then the last result. ``step`` is compiled once."""
    if _on_host(state):
        done = False
        while not done:
            done, state, result = step(state)
        return result
    step = jax.jit(step)
    done, _, result = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), jax.eval_shape(step, state))
    return lax.while_loop(lambda carry: ~carry[0], lambda carry: step(carry[1]), (done, state, result))[2]


def either(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """The result of one of two functions, which return arrays of the same shapes."""
    if not _on_host(condition):
        return lax.cond(condition, then, otherwise)
    return then() if condition else otherwise()


def _on_threads(task: Callable[[int], None], indices: range) -> None:
    """NumPy lets go of Python's lock on large arrays. A loop inside or beside another stays on its own thread."""
    if _threaded.acquire(blocking=False):
        try:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
                # A copy of the context carries NumPy's error state.
                list(pool.map(lambda index, context: context.run(task, index), indices, iter(copy_context, None)))
        finally:
            _threaded.release()
    else:
        list(map(task, indices))


def in_turn(function: Callable[[Any], Any], stacks: Any) -> Any:
    """The stacked results of ``function`` on each slice of ``stacks``, one slice at a time, or one for each core."""
    if not _on_host(stacks):
        return lax.map(function, stacks)
    leaves, structure = jax.tree.flatten(stacks)

    def result(index: int) -> Any:
        return function(jax.tree.unflatten(structure, [leaf[index] for leaf in leaves]))

    count, first = len(leaves[0]), result(0)
    size = sum(map(np.size, jax.tree.leaves(first))) + sum(np.size(leaf[0]) for leaf in leaves)
    if size < THREADED_SLICE or size * count < THREADED_WORK:
        return jax.tree.map(lambda *parts: np.stack(parts), first, *map(result, range(1, count)))
    stacked = jax.tree.map(lambda part: np.empty((count, *np.shape(part)), np.result_type(part)), first)

    def store(index: int) -> None:
        jax.tree.map(lambda whole, part: whole.__setitem__(index, part), stacked, result(index) if index else first)

    _on_threads(store, range(count))
    return stacked


def product(left: Array, right: Array) -> Array:
    """``left @ right`` for matrices. BLAS is held to one thread, so the host shares out a large one in fixed pieces."""
    if max(left.size, right.size) < THREADED_WORK or not _on_host(left, right):
        return left @ right
    total, by_rows = np.empty((len(left), right.shape[1]), np.result_type(left, right)), left.size > right.size
    size = -(-total.shape[not by_rows] // MOST_THREADS)

    def fill(piece: int) -> None:
        span = slice(piece * size, (piece + 1) * size)
        rows, columns = (span, slice(None)) if by_rows else (slice(None), span)
        np.matmul(left[rows], right[:, columns], out=total[rows, columns])

    _on_threads(fill, range(MOST_THREADS))
    return total


def put(array: Array, index: Any, values: Array) -> Array:
    """A copy of ``array`` with ``values`` at ``index``."""
    if not _on_host(array, index, values):
        return jnp.asarray(array).at[index].set(values)
    array = array.copy()
    array[index] = values
    return array


def largest(values: Array, count: int) -> Array:
    """The positions of the ``count`` largest values of a vector, largest first."""
    return np.argsort(-values, kind="stable")[:count] if _on_host(values) else lax.top_k(values, count)[1]


def _each_matrix(function: Callable, *stacks: Array) -> Any:
    """On a CPU, jaxlib hangs if every core is inside a batched LAPACK call, so matrices go one at a time there."""
    batch = stacks[0].shape[:-2]

    def one_by_one(*stacks: Array) -> Any:
        flat = tuple(stack.reshape(-1, *stack.shape[-2:]) for stack in stacks)
        results = lax.map(lambda each: jax.custom_batching.sequential_vmap(function)(*each), flat)
        return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

    return lax.platform_dependent(*stacks, cpu=one_by_one, default=function)


def eigh(stack: Array) -> tuple[Array, Array]:
    """The rising eigenvalues and the eigenvectors of symmetric matrices."""
    if _on_host(stack):
        return np.linalg.eigh(stack)
    return _each_matrix(lambda matrices: tuple(jnp.linalg.eigh(matrices)), stack)


def cholesky(stack: Array) -> Array:
    """The lower factors of positive definite matrices under ``jit``, and NaN for any other."""
    return _each_matrix(jnp.linalg.cholesky, stack)


def solve(stack: Array, right: Array) -> Array:
    """``inverse(stack) @ right`` for stacks of matrices with the same leading axes."""
    return np.linalg.solve(stack, right) if _on_host(stack, right) else _each_matrix(jnp.linalg.solve, stack, right)


def _scattered(codes: Array, values: Array, size: int) -> Array:
    return jnp.zeros((size, *values.shape[1:]), values.dtype).at[codes].add(values[None])


def _in_fixed_order(codes: Array, values: Array, size: int) -> Array:
    """On a GPU, a scatter-add rounds differently on each run. Few bins take a product, and many a segmented scan."""
    if size <= FEW_BINS:
        indicators = (codes[:, None] == jnp.arange(size)[:, None]).sum(axis=0, dtype=values.dtype)
        return jnp.tensordot(indicators, values, 1)
    order = jnp.argsort(codes.ravel())
    ordered, along = codes.ravel()[order], (-1,) + (1,) * (values.ndim - 1)

    def join(left: tuple, right: tuple) -> tuple:
        return right[0], right[1] + jnp.where((left[0] == right[0]).reshape(along), left[1], 0)

    sums = lax.associative_scan(join, (ordered, values[order % len(values)]))[1]
    last = jnp.searchsorted(ordered, jnp.arange(size), side="right") - 1
    return jnp.where((ordered[last] == jnp.arange(size)).reshape(along), sums[last], 0)


def adding(codes: Array, size: int) -> Callable[[Array], Array]:
    """A function that sums the rows of an array into ``size`` bins.

    ``codes`` gives each row's bin. If it has two axes, (copy, row), each row is added to several bins.
    """
    codes = codes.reshape(-1, codes.shape[-1])
    copies, rows = codes.shape
    if _on_host(codes):
        starts = np.arange(0, codes.size + 1, copies)
        matrix = sparse.csc_array((np.ones(codes.size, np.float32), codes.T.ravel(), starts), (size, rows))

    def add(values: Array) -> Array:
        if _on_host(codes, values):
            return (matrix @ values.reshape(rows, -1)).reshape(size, *values.shape[1:])
        on_cpu, elsewhere = (functools.partial(method, size=size) for method in (_scattered, _in_fixed_order))
        return lax.platform_dependent(codes, values, cpu=on_cpu, default=elsewhere)

    return add
