"""The commands that read, test and repair calibration."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional

from anyview.cameras.settings import Reading, SourceSettings
from anyview.cli.commands import FLAT, Command, Parallel, Result
from anyview.errors import AnyviewError


@dataclass(frozen=True, kw_only=True)
class Camera(Command):
    """Say what a calibration file holds, in anyview's conventions.

    Example: anyview camera eye_on_base.calib
    """

    file: Positional[Path]
    """From ROS, OpenCV, Kalibr, RealSense, ZED, easy_handeye, MoveIt or DROID, or a plain matrix."""
    reading: Annotated[Reading, FLAT]

    def run(self) -> Result:
        from anyview.cameras.formats.entry import CAMERAS_VERSION
        from anyview.cameras.formats.read import read_calibration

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
    marker: float | None = None
    """In place of the arm, test against the marker that `anyview board` prints. This is its side in metres."""
    overwrite: bool = False
    """Replace the report if it exists."""
    workers: int | None = None
    """Processes. By default, one a core."""

    def run(self) -> Result:
        from anyview.calibration.check.check import examine_source
        from anyview.files import require_new

        if self.out is not None:
            require_new(self.out, ".html", self.overwrite)
        checked = examine_source(self.source, self.settings, self.workers, self.marker)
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
    """Find the cameras, the joints' zeros and the latency from the arm. Nothing is written without --apply or --out.

    Example: anyview calibrate data/pick --page cameras.html
    """

    source: Positional[Path]
    """A dataset in any format that `import` reads."""
    settings: Annotated[SourceSettings, FLAT]
    marker: float | None = None
    """In place of the arm, use the marker that `anyview board` prints. This is its side in metres."""
    apply: bool = False
    """Write the trusted poses, lenses and joint zeros into the source, and archive what it had."""
    out: Path | None = None
    """Write a corrected copy of the dataset here, undistorted and with its depth aligned."""
    undo: bool = False
    """Put back what the source had before --apply."""
    page: Path | None = None
    """An HTML page to write, with the robot's model drawn over the pictures."""
    overwrite: bool = False
    """Replace the page if it exists."""
    workers: int | None = None
    """Processes. By default, one a core."""

    def run(self) -> Result:
        from anyview.calibration.calibrate import run_calibration, undo_calibration
        from anyview.files import require_new

        if self.undo:
            if self.apply or self.out or self.page:
                raise AnyviewError("--undo goes with none of --apply, --out and --page.")
            return undo_calibration(self.source)
        if self.page is not None:
            require_new(self.page, ".html", self.overwrite)
        done = run_calibration(self.source, self.settings, None, self.marker, self.apply, self.out, self.workers)
        if self.page is not None:
            from anyview.report.overlay import write_overlay_page

            if done.source is None:
                raise AnyviewError(
                    f"{self.source} has corners and no pictures, so there is nothing for --page to show."
                )
            write_overlay_page(self.page, done.source, done.calibration)
        return done.result

    def summary(self, result: Result) -> str:
        from anyview.calibration.summary import episodes_in_words, summary_lines

        if self.undo:
            return f"Restored {', '.join(result['restored'])}."
        lines = summary_lines(result)
        done = ("--apply", "--out") if self.out else ("--apply",) if self.apply else ()
        lines += [_finding_line(x) for x in result.get("findings", ()) if x["repair"] not in done]
        repaired = [x for x in result.get("findings", ()) if x["repair"] in done]
        lines += [f"Repaired {x['kind'].replace('_', ' ')}: {_place(x)}." for x in repaired]
        lines += [
            f"Training will leave out {episodes_in_words(x)} for {name}."
            for name, x in result["untrusted"].items()
            if x and result["written"]
        ]
        if self.page is not None:
            lines.append(f"Page: {self.page}")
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
        from anyview.calibration.board import print_board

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
        from anyview.calibration.board import measure_lens

        return measure_lens(self.photos, self.out, self.overwrite)

    def summary(self, result: Result) -> str:
        (lens,) = result["cameras"]
        focal = f"{lens['K'][0][0]:.1f} ± {lens['uncertainty_pixels']:.1f}"
        fit = f"{lens['views']} photos with a residual of {lens['residual_pixels']:.2f}"
        return f"Wrote {self.out}: focal length {focal} pixels, from {fit}."


def check_lines(result: Result) -> list[str]:
    from anyview.calibration.summary import episodes_in_words, summary_lines

    found = result["calibration"]
    lines = [] if found is None else ["Found without depth:", *(f"  {line}" for line in summary_lines(found))]
    lines += map(_finding_line, result["findings"])
    unclear = {name: episodes_in_words(x) for name, x in result["unverified"].items() if x}
    lines += [f"{name}, {episodes}: could not be judged." for name, episodes in unclear.items()]
    return [*lines, "No fault found."] if result["ok"] else lines


def _finding_line(finding: Result) -> str:
    return f"{_place(finding)}: {finding['message']}"


def _place(finding: Result) -> str:
    from anyview.calibration.summary import episodes_in_words

    if not finding["episodes"]:
        return "The dataset"
    return f"{finding['camera'] or 'The robot'}, {episodes_in_words(finding['episodes'])}"
