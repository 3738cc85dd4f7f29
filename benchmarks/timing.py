"""Times a block, or a whole command."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def run_command(*arguments: object, module: str = "specvlm_cli") -> dict[str, Any]:
    """The run's summary, with its wall time from start-up on and its peak memory."""
    with TemporaryDirectory() as folder:
        summary = Path(folder, "summary.json")
        command = [sys.executable, "-m", module, *map(str, arguments), "--summary", str(summary)]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{' '.join(command)} failed")
        peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return json.loads(summary.read_bytes()) | {"wall": time.perf_counter() - started, "peak_mb": peak_mb}


def breakdown(run: dict[str, Any]) -> str:
    """Of a run through `benchmarks.profiled`."""
    parts = run["spent"] | {"start-up and the rest": run["wall"] - sum(run["spent"].values())}
    return ", ".join(f"{part} {taken:.1f} s" for part, taken in parts.items())
