"""The commands. Each imports the library only when it runs, so that `--help` answers at once."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, arg

from anyview.errors import AnyviewError
from anyview.studies.settings import DemoSettings, StudySettings
from anyview.training.settings import TrainSettings

Result = dict[str, Any]
FLAT = arg(name="")


@dataclass(frozen=True, kw_only=True)
class Command:
    json: bool = False
    """Print one JSON document on stdout, and nothing else there."""

    def place(self) -> AbstractContextManager[None]:
        """Where its workers run."""
        return nullcontext()

    def run(self) -> Result:
        raise NotImplementedError

    def summary(self, result: Result) -> str:
        raise NotImplementedError

    def exit_code(self, result: Result) -> int:
        return 0


@dataclass(frozen=True, kw_only=True)
class Parallel(Command):
    ray: Annotated[str | None, arg(metavar="ADDRESS")] = None
    """Run the workers on this Ray cluster, such as `auto` or HOST:PORT. Its nodes must share this file system."""

    def place(self) -> AbstractContextManager[None]:
        from anyview.workers import cluster

        return cluster(self.ray)


@dataclass(frozen=True, kw_only=True)
class Demo(Command):
    """Record from one webcam with nothing calibrated, train, move the webcam, and report.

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
        rows = [f"{cell['geometry']:>10} on {cell['test_cameras']:<6}{rate_text(cell)}" for cell in result["results"]]
        return "\n".join([*rows, f"Report: {self.out / 'report.html'}"])


@dataclass(frozen=True, kw_only=True)
class Train(Command):
    """Train a policy on a LeRobot dataset. Missing calibration and depth are recovered, and the dataset is not changed.

    Example: anyview train data/lift --out runs/lift
    """

    dataset: Positional[tuple[Path, ...]]
    """The dataset's folder, or several to mix."""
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
    check: bool = True
    """Test the stored geometry against the arm first, and repair it for the run or refuse it."""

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
            check=self.check,
        )

    def summary(self, result: Result) -> str:
        held_out = "" if result["held_out_loss"] is None else f", held-out loss {result['held_out_loss']:.3f}"
        trained = f"Trained {self.out} in {result['seconds']:.0f} s: loss {result['loss']:.3f}{held_out}."
        lines = [f"The geometry is {result['geometry']}. {reason}"] if (reason := result["geometry_reason"]) else []
        lines += result["repairs"]
        if result["left_out"]:
            lines.append(f"Episodes left out for want of a trusted pose: {len(result['left_out'])}.")
        lines += [f"The model over the video: {page}" for page in result["calibration_pages"]]
        return "\n".join([*lines, trained])


@dataclass(frozen=True, kw_only=True)
class Study(Parallel):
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
            return "\n".join(map("{:<18}{}".format, result["studies"], result["titles"]))
        rows = [
            f"{arm['condition']:<28}{arm['arm']:<24}"
            + (rate_text(arm) if "episodes" in arm else f"loss {arm['loss']:.3f}")
            for arm in result["arms"]
        ]
        rows += ["{claim}: {verdict}. {evidence}".format(**finding) for finding in result["findings"]]
        return "\n".join([*rows, f"Report: {self.out / 'report.html'}"])


def rate_text(result: Result) -> str:
    low, high = result["interval"]
    return f"{result['success_rate']:>5.0%} of {result['episodes']} episodes (95% interval {low:.0%} to {high:.0%})"
