import os
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib
import pytest

matplotlib.use("Agg")
# Workers share the cores, and OpenMP's threads then spend their time waiting for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
ROOT = Path(__file__).parent.parent
# Compiled code is kept between runs, and shared with the processes that the tests start.
CACHE = {
    "JAX_COMPILATION_CACHE_DIR": os.environ.get("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".pytest_cache" / "jax")),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.3",
}
jax.config.update("jax_compilation_cache_dir", CACHE["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)

_events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: _events.append(event))


@pytest.fixture
def compilations():
    """A function that counts the compilations since it was last called."""

    def count():
        total = sum("backend_compile" in event for event in _events)
        _events.clear()
        return total

    count()
    return count


@pytest.fixture
def python(tmp_path):
    """Starts a script in a fresh process, in the test's own folder."""
    started = []

    def start(*arguments, **environment):
        paths = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
        environment = os.environ | CACHE | {"PYTHONPATH": paths, "MPLBACKEND": "Agg"} | environment
        command = [sys.executable, *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
