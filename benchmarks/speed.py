"""Every speed figure of docs/speed.md and the pages that it names. Name some of them to run only those."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import torch

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
RUNS = {
    "commands": ("commands.py", {}),
    "training": ("training.py", {}),
    "geometry": ("geometry.py", {}),
    "reading": ("reading.py", {}),
    "importing": ("importing.py", ONE_THREAD),
    "serving": ("serving.py", ONE_THREAD),
    "act": ("hosts.py --policy act --rounds 7", {}),
    "diffusion": ("hosts.py --policy diffusion --rounds 2", {}),
    "smolvla": ("hosts.py --policy smolvla --batch-size 2", {}),
    "pi05": ("hosts.py --policy pi05 --batch-size 1 --rounds 2 --geometries 'pointmap, light'", {}),
    "rope": ("rope.py --policy flowmatch --size full --batch-size 4 --rounds 12", ONE_THREAD),
}
if torch.cuda.is_available():
    RUNS |= {x: (f"hosts.py --policy {x} --batch-size 32 --rounds 5", {}) for x in ("act", "diffusion")}
    RUNS |= {x: (f"hosts.py --policy {x} --batch-size 8 --rounds 5", {}) for x in ("smolvla", "pi05")}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(RUNS):
        sys.exit(f"There is no benchmark {', '.join(sorted(unknown))}. Choose from: {', '.join(RUNS)}.")
    for name in sys.argv[1:] or RUNS:
        command, variables = RUNS[name]
        script, *arguments = shlex.split(command)
        subprocess.run(
            [sys.executable, Path(__file__).parent / script, *arguments], env=os.environ | variables, check=True
        )
