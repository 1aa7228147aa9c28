"""The time and memory of `anyview calibrate` from colour, as an SO-101's dataset of 640×480 video grows.

    python benchmarks/colour_scaling.py OUT

The datasets repeat one rig's episodes, which spares calibration nothing: it keeps no work from one for the next.
"""

from pathlib import Path

import tyro
from so101_rigs import record_rig
from timing import publish, run_command


def main(out: tyro.conf.Positional[Path], repeats: tuple[int, int] = (3, 30)) -> None:
    from lerobot.datasets.aggregate import aggregate_datasets

    rig, rows = record_rig(out, 4)[0], []
    run_command("calibrate", rig)  # Numba compiles once.
    for count in repeats:
        if not (folder := out / f"repeated-{count}").exists():
            aggregate_datasets(["local/so101"] * count, "local/repeated", [rig] * count, folder)
        found, seconds, megabytes = run_command("calibrate", folder, "--workers", 1)
        (camera,) = found["cameras"]
        assert camera["trusted"]
        rows.append({"episodes": len(camera["episodes"]), "cpu_seconds": seconds["cpu"], "peak_megabytes": megabytes})
    each = (rows[1]["cpu_seconds"] - rows[0]["cpu_seconds"]) / (rows[1]["episodes"] - rows[0]["episodes"])
    publish("colour-scaling", {"runs": rows, "cpu_seconds_a_further_episode": each})


if __name__ == "__main__":
    tyro.cli(main)
