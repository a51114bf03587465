"""A million columns from a memory-mapped file: ``python bench/million.py [replicates]``. It needs 4.4 GB of disk.

Replicates share the noise columns, and redraw the ten that matter, the arms and the errors.
"""

import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
from measuring import fresh, seconds, show

import jaxtem

N = 1000


def write(file: Path, p: int) -> None:
    X, rng = np.lib.format.open_memmap(file, "w+", np.float32, (N, p)), np.random.default_rng(0)
    for row in X:
        row[:] = (rng.random(p, np.float32) - 0.5) * np.pi
    X.flush()


def run(file: str, call: str, seed: int) -> dict:
    data = jaxtem.designs.three_modifiers(N, 10).sample(seed)
    np.load(file, mmap_mode="r+")[:, :10] = data.X
    study = {"X": np.load(file, mmap_mode="r"), "y": data.y, "treatment": data.treatment}
    found, peaks, done = [], [], threading.Event()

    def watch():
        while not done.wait(0.05):
            memory = psutil.Process().memory_info()
            peaks.append(memory.rss - getattr(memory, "shared", 0))

    calls = {
        "screen": lambda: found.extend(jaxtem.screen(**study).query("selected").index),
        "selector": lambda: found.extend(jaxtem.ModifierSelector().fit(**study).selected_),
    }
    threading.Thread(target=watch, daemon=True).start()
    time = seconds(calls[call])
    done.set()
    hits = {f"X{column + 1}": int(column in found) for column in range(3)}
    return {"s": time, "GB beyond the file": max(peaks) / 1e9, **hits, "false": len(found) - sum(hits.values())}


if __name__ == "__main__":
    replicates, rows = int(sys.argv[1]) if sys.argv[1:] else 5, {}
    with tempfile.TemporaryDirectory() as folder:
        for p in (100_000, 1_000_000):
            write(file := Path(folder, f"{p}.npy"), p)
            rows[p, "screen", 0] = fresh(run, str(file), "screen", 0)
            for seed in range(replicates if p > 100_000 else 1):
                rows[p, "selector", seed] = fresh(run, str(file), "selector", seed)
    show("First calls in fresh processes, by columns, call and seed", rows)
