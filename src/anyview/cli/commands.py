"""The commands. Each imports the library only when it runs, so that `--help` answers at once."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, arg

from anyview.calibration.settings import SourceSettings
from anyview.errors import AnyviewError
from anyview.sim.settings import SimSettings
from anyview.studies.settings import DemoSettings, StudySettings
from anyview.training.settings import TrainSettings

Result = dict[str, Any]
FLAT = arg(name="")


@dataclass(frozen=True, kw_only=True)
class Command:
    json: bool = False
    """Print one JSON document on stdout, and nothing else there."""

    def run(self) -> Result:
        raise NotImplementedError

    def summary(self, result: Result) -> str:
        raise NotImplementedError

    def exit_code(self, result: Result) -> int:
        return 0


@dataclass(frozen=True, kw_only=True)
class Demo(Command):
    """Record from one camera, train four geometries, move the camera, and report.

    Example: anyview demo --out anyview-demo
    """

    out: Path = Path("anyview-demo")
    """The folder for the report, the results, the dataset and the checkpoints."""
    settings: Annotated[DemoSettings, FLAT]
    resume: bool = False
    """Go on with a demo that was stopped."""
    workers: int | None = None
    """How many policies to train at once. By default two, at about 1.2 GB each."""

    def run(self) -> Result:
        from anyview.studies.demo import demo

        return demo(self.out, self.settings, self.resume, self.workers)

    def summary(self, result: Result) -> str:
        rows = [f"{cell['geometry']:>10} on {cell['test_cameras']:<6}{_rate(cell)}" for cell in result["results"]]
        return "\n".join([*rows, f"Report: {self.out / 'report.html'}"])


@dataclass(frozen=True, kw_only=True)
class Record(Command):
    """Record scripted demonstrations as a LeRobot dataset.

    Example: anyview record lift --episodes 200 --cameras fixed --out data/lift
    """

    task: Positional[str]
    """The task: lift, can, square, push, lift-upright or roll-ball."""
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
class Show(Command):
    """Draw colour, pointmaps, canonical views and the projected gripper side by side.

    Example: anyview show data/lift --out lift.png
    """

    source: Positional[Path]
    """A LeRobot dataset, or an .npz recording."""
    out: Path
    """The PNG file to write."""
    episode: int = 0
    """Which episode."""
    frames: int = 4
    """How many frames, evenly spread over the episode."""
    settings: Annotated[SourceSettings, FLAT]
    overwrite: bool = False
    """Replace the file if it exists."""

    def run(self) -> Result:
        from anyview.report.show import show

        return show(self.source, self.out, self.episode, self.frames, self.overwrite, self.settings)

    def summary(self, result: Result) -> str:
        return f"Wrote {self.out}."


@dataclass(frozen=True, kw_only=True)
class Train(Command):
    """Train a policy on a LeRobot dataset.

    Example: anyview train data/lift --policy compact --geometry canonical --out runs/lift
    """

    dataset: Positional[Path]
    """The dataset's folder."""
    out: Path
    """The folder for the checkpoints."""
    settings: Annotated[TrainSettings, FLAT]
    set: dict[str, str] = field(default_factory=dict)
    """Fields of the policy's own configuration, as pairs: --set chunk_size 30 n_action_steps 15."""
    resume: bool = False
    """Go on from the folder's latest checkpoint. Give the same settings as before."""
    save_every: int | None = None
    """Steps between checkpoints. By default, a tenth of the run."""
    device: str | None = None
    """cpu or cuda. By default, cuda if there is one."""
    cache: bool = True
    """Decode the frames once, into the folder that ANYVIEW_CACHE names or else the user's cache."""

    def run(self) -> Result:
        from anyview.training.train import train

        return train(
            self.dataset,
            self.out,
            self.settings,
            resume=self.resume,
            save_every=self.save_every,
            device=self.device,
            cache=self.cache,
            options=self.set,
        )

    def summary(self, result: Result) -> str:
        held_out = "" if result["held_out_loss"] is None else f", held-out loss {result['held_out_loss']:.3f}"
        return f"Trained {self.out} in {result['seconds']:.0f} s: loss {result['loss']:.3f}{held_out}."


@dataclass(frozen=True, kw_only=True)
class Eval(Command):
    """Measure a policy's closed-loop success in the simulator.

    Example: anyview eval runs/lift --task lift --cameras front --episodes 100
    """

    checkpoint: Positional[str]
    """A training run's folder, one checkpoint in it, or a model on the hub."""
    task: str = "lift"
    """The task: lift, can, square, push, lift-upright or roll-ball."""
    settings: Annotated[SimSettings, FLAT]
    self_calibrate: bool = False
    """Find and track the fixed cameras' poses from the arm, in place of believing the reported ones."""
    calibration_move: bool = False
    """With --self-calibrate, let the arm first make a short movement where a lock needs it. Its steps count apart."""
    batch_size: int = 32
    """Episodes that run at once."""
    workers: int | None = None
    """Simulator processes. By default, one a core."""
    device: str | None = None
    """cpu or cuda. By default, cuda if there is one."""

    def run(self) -> Result:
        from anyview.evaluation.evaluate import evaluate
        from anyview.policies.runner import load_policy

        policy = load_policy(self.checkpoint, self.device)
        options = {
            name: getattr(self, name) for name in ("self_calibrate", "calibration_move", "batch_size", "workers")
        }
        return evaluate(policy, self.task, self.settings, **options).result

    def summary(self, result: Result) -> str:
        moves = f", after {result['calibration_steps']:.1f} steps of calibration movement each" * self.calibration_move
        return f"Success on {result['test_cameras']}: {_rate(result).strip()}{moves}"


@dataclass(frozen=True, kw_only=True)
class Study(Command):
    """Rerun a published finding, and say whether it held.

    Example: anyview study miscalibration --out studies
    """

    name: Positional[str | None] = None
    """The study."""
    out: Path | None = None
    """The folder for the report, the results, the datasets and the checkpoints."""
    list: bool = False
    """Name the studies, and run none."""
    settings: Annotated[StudySettings, FLAT]
    resume: bool = False
    """Keep the cells that the folder has, from this study or another, and run the rest."""
    workers: int | None = None
    """How many cells to run at once. By default two, at about 1.2 GB each."""

    def run(self) -> Result:
        from anyview.studies.catalogue import STUDIES, find_study
        from anyview.studies.study import run_study

        if self.list:
            return {"studies": [*STUDIES], "titles": [study.title for study in STUDIES.values()]}
        if self.name is None or self.out is None:
            raise AnyviewError(f"Name a study and give --out. The studies are: {', '.join(STUDIES)}.")
        return run_study(find_study(self.name), self.out, self.settings, self.resume, self.workers)

    def summary(self, result: Result) -> str:
        if self.out is None or self.list:
            return "\n".join(map("{:<16}{}".format, result["studies"], result["titles"]))
        rows = [
            f"{arm['condition']:<20}{arm['arm']:<18}{_rate(arm) if 'episodes' in arm else f'loss {arm["loss"]:.3f}'}"
            for arm in result["arms"]
        ]
        rows += ["{claim}: {verdict}. {evidence}".format(**finding) for finding in result["findings"]]
        return "\n".join([*rows, f"Report: {self.out / 'report.html'}"])


def _rate(result: Result) -> str:
    low, high = result["interval"]
    return f"{result['success_rate']:>5.0%} of {result['episodes']} episodes (95% interval {low:.0%} to {high:.0%})"
