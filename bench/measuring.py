"""Clocks, fresh processes and tables, for every benchmark."""

import json
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

warnings.filterwarnings("ignore", ".*(propensities were clipped|strata lack an arm)")
warnings.filterwarnings("ignore", category=FutureWarning)


def simulate(*arguments, **keywords) -> pd.DataFrame:
    """A long study, on every core of a CPU."""
    import jax

    import jaxtem

    return jaxtem.simulate(*arguments, n_jobs=-1 if jax.default_backend() == "cpu" else 1, **keywords)


def seconds(function) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def warm(function, budget: float = 3.0, most: int = 7) -> float:
    """The median time after one untimed call, over as many calls as fit in ``budget`` seconds."""
    function()
    times = [seconds(function)]
    while sum(times) < budget and len(times) < most:
        times.append(seconds(function))
    return float(np.median(times))


def peak_gb() -> float:
    """This process's peak resident memory. Unlike ``ru_maxrss``, the kernel's own figure is not inherited."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def fresh(function, *arguments):
    """Call a benchmark's function in a new process. Its arguments and result travel as JSON."""
    file = Path(sys.modules[function.__module__].__file__)
    code = (
        f"import json, sys; sys.path.insert(0, {str(file.parent)!r}); import {file.stem} as module; "
        f"print(json.dumps(module.{function.__name__}(*json.loads(sys.argv[1]))))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, json.dumps(arguments)], stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def show(title: str, rows) -> None:
    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows).T
    print(f"\n{title}\n{frame.to_string(float_format=lambda value: f'{value:.3g}', na_rep='')}", flush=True)
