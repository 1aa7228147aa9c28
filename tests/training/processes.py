"""What each process of `accelerate launch` runs in test_processes.py: the same training under DDP, then FSDP."""

import shutil
import sys
from pathlib import Path

from accelerate import DistributedType, FullyShardedDataParallelPlugin

from anyview.cli import main
from anyview.training import train

out, *arguments = sys.argv[1:]
plain = train._accelerator


def sharding(*given):
    """Accelerate turns FSDP on only where there are GPUs, though torch's runs on a CPU too."""
    accelerator = plain(*given)
    accelerator.state.distributed_type = DistributedType.FSDP
    accelerator.state.fsdp_plugin = FullyShardedDataParallelPlugin(fsdp_version=2)
    return accelerator


assert main([*arguments, "--out", f"{out}/ddp"]) == 0
train._accelerator = sharding
assert main([*arguments, "--out", f"{out}/fsdp"]) == 0

accelerator = plain("cpu", False, 4)
if accelerator.is_main_process:
    shutil.copytree(Path(out, "fsdp"), Path(out, "resumed"), ignore=shutil.ignore_patterns("000004", "last"))
accelerator.wait_for_everyone()
assert main([*arguments, "--out", f"{out}/resumed", "--resume"]) == 0
