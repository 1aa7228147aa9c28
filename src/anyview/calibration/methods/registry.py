"""The calibration methods, in the order in which they are preferred."""

from collections.abc import Sequence

from anyview.calibration.methods.arm_depth import ArmDepth
from anyview.calibration.methods.colour.method import ArmColour
from anyview.calibration.methods.marker import Marker
from anyview.calibration.methods.method import Method
from anyview.calibration.methods.wrist_depth import WristDepth
from anyview.importers.source import Source

METHODS: tuple[Method, ...] = (ArmDepth(), WristDepth(), ArmColour())


def assign_methods(
    recording: Source, cameras: Sequence[str], marker: float | None = None
) -> tuple[dict[Method, list[str]], dict[str, str]]:
    """Give each camera the first method for which it has the inputs. With a `marker`'s side, that is the only one.

    Returns each method's cameras in the methods' order, and for each other camera what it lacks.
    """
    chosen: dict[Method, list[str]] = {method: [] for method in (METHODS if marker is None else (Marker(marker),))}
    skipped = {}
    for camera in cameras:
        lacking = {x: x.lacks(recording, camera) for x in chosen if recording.mounts[camera] in x.mounts}
        if (method := next((x for x, inputs in lacking.items() if not inputs), None)) is not None:
            chosen[method].append(camera)
        else:
            skipped[camera] = " ".join(dict.fromkeys(inputs[0].value for inputs in lacking.values()))
    return {method: own for method, own in chosen.items() if own}, skipped
