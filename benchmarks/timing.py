"""Side-by-side timing."""

import json
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import loky
import torch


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
