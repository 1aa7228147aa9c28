"""Side-by-side timing."""

import json
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import loky
import psutil
import torch

# The child reads its own peak: the kernel's count for a child starts at the size of the parent that forked it.
_MEASURED = """
import sys, pathlib, anyview.cli
code = anyview.cli.main(sys.argv[1:])
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
sys.exit(code)
"""


def race(
    contenders: dict[str, Callable[[], object]], rounds: int = 5, calls: int = 5, warm_up: bool = True
) -> dict[str, float]:
    """Median milliseconds a call. Contenders take turns, each warmed up at the start of its turn."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            if warm_up:
                run()
            for _ in range(calls):
                start = time.perf_counter()
                run()
                if torch.cuda.is_available():
                    torch.cuda.synchronize()
                times[name].append(time.perf_counter() - start)
    return {name: round(1000 * statistics.median(values), 4) for name, values in times.items()}


def clocked[R](job: Callable[[], R]) -> tuple[R, dict[str, float]]:
    """The result, and the seconds by the wall and of CPU, with those of child processes."""
    start, used = time.perf_counter(), sum(psutil.Process().cpu_times()[:4])
    result = job()
    return result, {"wall": time.perf_counter() - start, "cpu": sum(psutil.Process().cpu_times()[:4]) - used}


def run_command(*arguments: object) -> tuple[dict, dict[str, float], int]:
    """An anyview command in a process of its own: its JSON, its seconds from start to end, and its peak megabytes."""
    command = [sys.executable, "-c", _MEASURED, *map(str, arguments), "--json"]
    printed, seconds = clocked(lambda: subprocess.check_output(command, text=True))
    document, peak = printed.rsplit("}", 1)
    return json.loads(document + "}"), seconds, round(int(peak) * 1024 / 1e6)


def megabytes(root: Path) -> float:
    return round(sum(path.stat().st_size for path in root.rglob("*") if path.is_file()) / 1e6, 1)


def publish(name: str, figures: object) -> None:
    """Print the figures, and keep them in `benchmarks/results`."""
    machine = {"processor": platform.machine(), "cores": loky.cpu_count(), "torch": torch.__version__}
    machine["gpu"] = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    text = json.dumps({"machine": machine, "figures": figures}, indent=1)
    path = Path(__file__).parent / "results" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text + "\n")
    print(text)


def without_details(rows: list[dict]) -> list[dict]:
    """Results or training summaries, less their paths and their lists of episodes and losses."""
    return [{key: x for key, x in row.items() if key not in ("checkpoint", "rollouts", "history")} for row in rows]
