"""The commands that read, test and repair calibration."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Annotated

from tyro.conf import Positional

from anyview.calibration.settings import Reading, SourceSettings
from anyview.cli.commands import FLAT, Command, Parallel, Result
from anyview.errors import AnyviewError

_MOST_LINES = 20


@dataclass(frozen=True, kw_only=True)
class Camera(Command):
    """Say what a calibration file holds, in anyview's conventions.

    Example: anyview camera eye_on_base.calib
    """

    file: Positional[Path]
    """From ROS, OpenCV, Kalibr, RealSense, ZED, easy_handeye, MoveIt or DROID, or a plain matrix."""
    reading: Annotated[Reading, FLAT]

    def run(self) -> Result:
        from anyview.calibration.formats.entry import CAMERAS_VERSION
        from anyview.calibration.formats.read import read_calibration

        cameras = [entry.describe(self.reading) for entry in read_calibration(self.file)]
        return {"format_version": CAMERAS_VERSION, "cameras": cameras}

    def summary(self, result: Result) -> str:
        import numpy as np

        lines = []
        for camera in result["cameras"]:
            lines.append(camera["name"])
            for key, value in camera.items():
                if value is not None and key not in ("name", "notes"):
                    lead = f"  {key}: "
                    lines.append(lead + np.array2string(np.array(value), 120, 6, True, prefix=lead).strip("'"))
            lines += [f"  {note}" for note in camera["notes"]]
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class Check(Parallel):
    """Test the geometry against the robot's own motion, and name the likely cause of a fault. Exits 1 if there is one.

    Example: anyview check data/lift --out check.html
    """

    source: Positional[Path]
    """A dataset in any format that `import` reads."""
    out: Path | None = None
    """An HTML report to write, with overlays before and after repair."""
    settings: Annotated[SourceSettings, FLAT]
    overwrite: bool = False
    """Replace the report if it exists."""
    workers: int | None = None
    """Processes. By default, one a core."""

    def run(self) -> Result:
        from anyview.files import require_new
        from anyview.repair.check import examine_source

        if self.out is not None:
            require_new(self.out, ".html", self.overwrite)
        checked = examine_source(self.source, self.settings, self.workers)
        if self.out is not None:
            from anyview.report.checks import write_check_report

            write_check_report(self.out, checked)
        return checked.result

    def summary(self, result: Result) -> str:
        return "\n".join(check_lines(result) + [f"Report: {self.out}"] * bool(self.out))

    def exit_code(self, result: Result) -> int:
        return int(not result["ok"])


@dataclass(frozen=True, kw_only=True)
class Calibrate(Parallel):
    """Recover the cameras' poses from the arm's own motion. Nothing is written without --apply or --out.

    Example: anyview calibrate data/lift --robot panda.urdf --apply
    """

    source: Positional[Path]
    """A dataset in any format that `import` reads."""
    settings: Annotated[SourceSettings, FLAT]
    marker: float | None = None
    """In place of depth, use the marker that `anyview board` prints. This is its side in metres."""
    apply: bool = False
    """Write the trusted poses into the source, and archive what it had."""
    out: Path | None = None
    """Write a corrected copy of the dataset here, undistorted and with its depth aligned."""
    undo: bool = False
    """Put back what the source had before --apply."""
    workers: int | None = None
    """Processes. By default, one a core."""

    def run(self) -> Result:
        from anyview.repair.calibrate import calibrate, undo_calibration

        if self.undo:
            if self.apply or self.out:
                raise AnyviewError("--undo goes with neither --apply nor --out.")
            return undo_calibration(self.source)
        return calibrate(
            self.source, self.settings, marker=self.marker, apply=self.apply, out=self.out, workers=self.workers
        )

    def summary(self, result: Result) -> str:
        if self.undo:
            return f"Restored {', '.join(result['restored'])}."
        entries = sorted(result["cameras"], key=lambda entry: entry["trusted"])
        lines = [f"{x['name']}, {_episodes(x['episodes'])}: {_verdict(x)}" for x in entries[:_MOST_LINES]]
        lines += [f"And {len(entries) - _MOST_LINES} more; --json has them all."] * (len(entries) > _MOST_LINES)
        lines += [f"{name} is not calibrated. {why}" for name, why in result["skipped"].items()]
        lines += [
            f"Training will leave out {_episodes(x)} for {name}."
            for name, x in result["untrusted"].items()
            if x and result["written"]
        ]
        return "\n".join(
            [*lines, f"Wrote {result['written']}." if result["written"] else "Nothing is written without --apply."]
        )


@dataclass(frozen=True, kw_only=True)
class Board(Command):
    """Write the board and the marker to print, for cameras that have no depth.

    Example: anyview board --out board.pdf
    """

    out: Path
    """The PDF file to write."""
    overwrite: bool = False
    """Replace the file if it exists."""

    def run(self) -> Result:
        from anyview.repair.webcam import print_board

        return print_board(self.out, self.overwrite)

    def summary(self, result: Result) -> str:
        return f"Wrote {self.out}. At full size, the marker is {result['marker']} m wide."


@dataclass(frozen=True, kw_only=True)
class Lens(Command):
    """Measure a camera's intrinsics and distortion from photos of the printed board.

    Example: anyview lens photos --out lens.json
    """

    photos: Positional[tuple[Path, ...]]
    """Images, or folders of them."""
    out: Path
    """The JSON file to write, for --calibration."""
    overwrite: bool = False
    """Replace the file if it exists."""

    def run(self) -> Result:
        from anyview.repair.webcam import measure_lens

        return measure_lens(self.photos, self.out, self.overwrite)

    def summary(self, result: Result) -> str:
        (lens,) = result["cameras"]
        focal = f"{lens['K'][0][0]:.1f} ± {lens['uncertainty_pixels']:.1f}"
        fit = f"{lens['views']} photos with a residual of {lens['residual_pixels']:.2f}"
        return f"Wrote {self.out}: focal length {focal} pixels, from {fit}."


def check_lines(result: Result) -> list[str]:
    lines = [f"{x['camera']}, {_episodes(x['episodes'])}: {x['message']}" for x in result["findings"]]
    lines += [f"{name}, {_episodes(x)}: too little shows to judge." for name, x in result["unverified"].items() if x]
    return lines + ["No fault found."] * result["ok"]


def _episodes(numbers: list[int]) -> str:
    listed = shorten(", ".join(map(str, numbers[:30])), 40, placeholder=f" … ({len(numbers)})")
    return f"episode{'s' * (len(numbers) > 1)} {listed}"


def _verdict(entry: Result) -> str:
    def amounts(part: Result) -> str:
        return f"{1000 * part['metres']:.1f} mm and {part['degrees']:.2f}°"

    if not entry["trusted"]:
        return f"not trusted. {entry['reason']}"
    place = ", ".join(f"{row[3]:.3f}" for row in (entry["base_from_camera"] or entry["ee_from_camera"])[:3])
    change = f"; the stored pose is off by {amounts(entry['change'])}" if entry["change"] else ""
    return f"trusted, at ({place}) m, give or take {amounts(entry['uncertainty'])}{change}."
