"""The commands that record in a simulator, and that evaluate a policy."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, UseAppendAction, arg

from anyview.cli.commands import FLAT, Command, Parallel, Result, rate_text
from anyview.errors import AnyviewError
from anyview.runtime.settings import Restoring, Tracking
from anyview.sim.settings import SimSettings


@dataclass(frozen=True, kw_only=True)
class Record(Command):
    """Record scripted demonstrations as a LeRobot dataset.

    Example: anyview record lift --episodes 200 --cameras fixed --out data/lift
    """

    task: Positional[str]
    """The task: lift, can, square, push, lift-upright, roll-ball, two-arm-lift, robosuite:NAME or maniskill:NAME."""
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
class EvalRestoring(Restoring):
    dataset: Path | None = None
    """Run open loop on this dataset's episodes. With --restore-view it names the training dataset instead."""


@dataclass(frozen=True, kw_only=True)
class Eval(Parallel):
    """Measure a policy's closed-loop success in the simulator, or with --dataset its error on recorded episodes.

    Example: anyview eval runs/lift --task lift --cameras front --episodes 100
    """

    checkpoint: Positional[str]
    """A training run's folder, one checkpoint in it, or a model on the hub."""
    task: str = "lift"
    """The task: lift, can, square, push, lift-upright, roll-ball, two-arm-lift, robosuite:NAME or maniskill:NAME."""
    settings: Annotated[SimSettings, FLAT]
    tracking: Annotated[Tracking, FLAT]
    restoring: Annotated[EvalRestoring, FLAT]
    rename: Annotated[UseAppendAction[tuple[tuple[str, ...], ...]], arg(metavar="TRAINED=OTHER")] = ()
    """With --dataset, feed a camera of the policy from another camera of the dataset."""
    batch_size: int = 32
    """Episodes that run at once, or with --dataset frames."""
    workers: int | None = None
    """Processes that simulate or calibrate. By default, one a core."""
    device: str | None = None
    """cpu or cuda. By default, cuda if there is one."""

    def run(self) -> Result:
        if self.restoring.dataset is not None and not self.restoring.restore_view:
            return self._open_loop(self.restoring.dataset)
        if self.rename:
            raise AnyviewError("--rename is for recorded episodes. Give --dataset, without --restore-view.")
        return self._closed_loop()

    def _open_loop(self, dataset: Path) -> Result:
        given = [
            x.name
            for part in (self.settings, self.tracking)
            for x in fields(part)
            if x.name not in ("episodes", "seed") and getattr(part, x.name) != x.default
        ]
        for name in given if self.task == Eval.task else ["task"]:
            raise AnyviewError(f"--{name.replace('_', '-')} is for the simulator, and --dataset runs none.")
        rename = _parse_renames([pair for pairs in self.rename for pair in pairs])

        from anyview.evaluation.recorded import evaluate_recorded

        return evaluate_recorded(
            self.checkpoint,
            dataset,
            rename,
            episodes=self.settings.episodes,
            seed=self.settings.seed,
            batch_size=self.batch_size,
            workers=self.workers,
            device=self.device,
        )

    def _closed_loop(self) -> Result:
        from anyview.evaluation.evaluate import evaluate
        from anyview.evaluation.restored import simulated_views
        from anyview.runtime.policy import load_policy

        policy = load_policy(self.checkpoint, self.device)
        options = {"batch_size": self.batch_size, "workers": self.workers, **vars(self.tracking)}
        if self.settings.gives_depth:
            options["restored"] = simulated_views(policy.config, self.task, self.settings, self.restoring)
        else:
            options["restoring"] = self.restoring
        return evaluate(policy, self.task, self.settings, **options).result

    def summary(self, result: Result) -> str:
        if "action_error" in result:
            return "\n".join(_open_loop_lines(result))
        moves = f", after {result['calibration_steps']:.1f} steps of calibration movement each"
        moves *= result["calibration_move"]
        held = f". The arm held still for {result['held_steps']:.1f} steps an episode" * bool(result["held_steps"])
        return f"Success on {result['test_cameras']}: {rate_text(result).strip()}{moves}{held}"


def _parse_renames(pairs: list[str]) -> dict[str, str]:
    rename = {}
    for pair in pairs:
        trained, _, other = pair.partition("=")
        if not trained or not other:
            raise AnyviewError(f"--rename takes TRAINED=OTHER, the names of two cameras, not {pair!r}.")
        if trained in rename:
            raise AnyviewError(f"--rename names camera {trained!r} twice.")
        rename[trained] = other
    return rename


def _open_loop_lines(result: Result) -> list[str]:
    count, trained = result["episodes"], result["trained_on"]
    lines = [
        f"Action error on {count} episodes from {', '.join(result['cameras'].values())}: {result['action_error']:.4g} "
        f"({result['unit']}).",
        f"Repeating the last recorded action gives {result['repeat_error']:.4g}.",
    ]
    if result["action_change"] is not None:
        lines.append(f"The change of camera moves the actions by {result['action_change']:.4g}.")
    if trained is None:
        lines.append("The checkpoint does not say whether it was trained on these episodes.")
    elif 0 < len(trained) < count:
        error = result["held_out_action_error"]
        lines.append(f"The policy was trained on {len(trained)} of them. On the others, the error is {error:.4g}.")
    else:
        lines.append(f"The policy was trained on {'all' if trained else 'none'} of them.")
    if result["left_out"]:
        lines.append(f"Episodes that are left out, since a camera's pose is not trusted: {len(result['left_out'])}.")
    return lines
