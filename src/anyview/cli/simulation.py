"""The commands that run a simulator."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional

from anyview.cli.commands import FLAT, Command, Parallel, Result, rate_text
from anyview.control.settings import Restoring, Tracking
from anyview.sim.settings import SimSettings


@dataclass(frozen=True, kw_only=True)
class Record(Command):
    """Record scripted demonstrations as a LeRobot dataset.

    Example: anyview record lift --episodes 200 --cameras fixed --out data/lift
    """

    task: Positional[str]
    """The task: lift, can, square, push, lift-upright, roll-ball, robosuite:NAME or maniskill:NAME."""
    out: Path
    """The dataset's folder."""
    settings: Annotated[SimSettings, FLAT]
    image_size: tuple[int, int] = (96, 96)
    """Height and width in pixels."""
    resume: bool = False
    """Keep the episodes that the folder has, and add the rest."""
    workers: int | None = None
    """Simulator processes. By default, one a core."""

    def run(self) -> Result:
        from anyview.sim.record import record

        return record(
            self.task, self.out, self.settings, size=self.image_size, resume=self.resume, workers=self.workers
        )

    def summary(self, result: Result) -> str:
        return f"{self.out} has {result['episodes']} episodes from the cameras: {', '.join(result['cameras'])}."


@dataclass(frozen=True, kw_only=True)
class Eval(Parallel):
    """Measure a policy's closed-loop success in the simulator.

    Example: anyview eval runs/lift --task lift --cameras front --episodes 100
    """

    checkpoint: Positional[str]
    """A training run's folder, one checkpoint in it, or a model on the hub."""
    task: str = "lift"
    """The task: lift, can, square, push, lift-upright, roll-ball, robosuite:NAME or maniskill:NAME."""
    settings: Annotated[SimSettings, FLAT]
    tracking: Annotated[Tracking, FLAT]
    restoring: Annotated[Restoring, FLAT]
    batch_size: int = 32
    """Episodes that run at once."""
    workers: int | None = None
    """Simulator processes. By default, one a core."""
    device: str | None = None
    """cpu or cuda. By default, cuda if there is one."""

    def run(self) -> Result:
        from anyview.evaluation.evaluate import evaluate
        from anyview.policies.runner import load_policy
        from anyview.serving.simulated import simulated_views

        policy = load_policy(self.checkpoint, self.device)
        restored = simulated_views(policy.config, self.task, self.settings, self.restoring)
        options = {"batch_size": self.batch_size, "workers": self.workers, **vars(self.tracking)}
        return evaluate(policy, self.task, self.settings, restored=restored, **options).result

    def summary(self, result: Result) -> str:
        moves = f", after {result['calibration_steps']:.1f} steps of calibration movement each"
        moves *= result["calibration_move"]
        held = f". The arm held still for {result['held_steps']:.1f} steps an episode" * bool(result["held_steps"])
        return f"Success on {result['test_cameras']}: {rate_text(result).strip()}{moves}{held}"
