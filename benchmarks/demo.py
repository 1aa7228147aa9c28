"""The demo as a user runs it: its results, its time, and the peak memory of all its processes together."""

import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from timing import publish, without_details

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        out = Path(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/demo")
        start, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "anyview", "demo", "--out", out]
        demo = psutil.Popen(command, env=os.environ | {"ANYVIEW_CACHE": f"{folder}/cache"})
        while demo.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(process.memory_info().rss for process in [demo, *demo.children(recursive=True)]))
            time.sleep(0.25)
        figures = {"wall_seconds": round(time.perf_counter() - start), "peak_gigabytes": round(peak / 1e9, 2)}
        document = json.loads((out / "results.json").read_text())
        publish("demo", figures | {part: without_details(document[part]) for part in ("results", "training")})
