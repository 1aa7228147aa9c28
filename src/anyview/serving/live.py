"""A policy that drives one robot. The server has one for each connection."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from anyview.calibration.sanity import require_camera_poses, require_intrinsics, require_metres, require_poses
from anyview.control.chunks import Chunked, Observation, as_history
from anyview.control.supervisor import Supervisor
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.policies import runner
from anyview.serving.contract import conform
from anyview.serving.optics import Optics
from anyview.serving.settings import LiveSettings, settings_from
from anyview.serving.station import Station


class LivePolicy(Chunked):
    """Call it once a control step with one observation, and `reset` it between episodes."""

    def __init__(self, station: Station) -> None:
        self.station, self.config = station, station.policy.config
        self._optics, self._supervisor = Optics(station.files), Supervisor(station.rig)
        self._completion = station.new_completion()
        self._sizes: dict[str, tuple[int, ...]] = {}
        self._passed: dict[str, np.ndarray] = {}  # The last poses, which need no second check.
        self.seen: dict[str, Any] = {}
        """The latest observation that was planned from, with the poses and pictures that the policy got."""
        super().__init__(station.policy.history)

    @property
    def status(self) -> dict[str, Any]:
        """As of the latest chunk: `mode`, `moved`, `trusted`, and the same with reasons and poses under `cameras`."""
        return self._supervisor.status()

    def reset(self) -> None:
        super().reset()
        self._supervisor.reset()
        if self._completion is not None:
            self._completion.reset()

    def plan(self, observation: Observation | Sequence[Observation], reset: bool = False) -> np.ndarray:
        """The next chunk, (steps action), with `reset` of a new episode. A refused observation changes nothing."""
        history = [self._optics(self._copy(x)) for x in as_history(observation)[-self.station.policy.history :]]
        for each in history:
            self._require_sane(each)
        self._passed = {key: x for key, x in history[-1].items() if key.startswith(keys.extrinsics(""))}
        complete = history
        if self._completion is not None:
            if reset:
                self._completion.reset()
            complete = self._completion(history, self.config.n_obs_steps)
        if reset:
            super().reset()
            self._supervisor.reset()
        self._sizes = {name: history[-1][keys.rgb(name)].shape for name in self.station.rig.tracked}
        seen = self._supervisor.see(complete)
        chunk, self.seen = self._supervisor.intervene(history[-1]), seen[-1]
        if chunk is None:
            chunk = self.station.policy.plan(seen, checked=True)
        if not np.isfinite(chunk).all():
            raise AnyviewError("The action that would hold or move the arm is not finite. Check the robot's state.")
        self._supervisor.sent(chunk)
        return chunk

    def _copy(self, observation: Observation) -> dict[str, Any]:
        return conform(observation, self.station.fields)

    def _require_sane(self, observation: Observation) -> None:
        checks: dict[str, Callable[[np.ndarray], None]] = {keys.EE_POSE: partial(require_poses, "The values")}
        for name, (height, width) in self.config.cameras.items():
            shape = observation[keys.rgb(name)].shape
            if self._sizes.get(name, shape) != shape:
                raise AnyviewError(
                    f"{keys.rgb(name)} had shape {self._sizes[name]} and now has {shape}. Keep one size."
                )
            if name not in self.station.rig.restored and abs(shape[0] * width / (shape[1] * height) - 1) > 0.02:
                raise AnyviewError(
                    f"{keys.rgb(name)} has shape {shape}, but the policy learned from {(height, width, 3)}, and would "
                    "see it stretched. Crop it to that shape."
                )
            if (depth := observation.get(keys.depth(name))) is not None and depth.shape != shape[:2]:
                raise AnyviewError(f"{keys.depth(name)} has shape {depth.shape}. Align it to the colour's {shape[:2]}.")
            checks[keys.depth(name)] = partial(_require_metres, name)
            checks[keys.intrinsics(name)] = partial(require_intrinsics, name, size=shape[:2])
            checks[keys.extrinsics(name)] = partial(require_camera_poses, name)
        for key, check in checks.items():
            try:
                if key in observation and not np.array_equal(observation[key], self._passed.get(key, ())):
                    check(observation[key][None])
            except AnyviewError as error:
                raise AnyviewError(f"{key}: {error}") from None


def _require_metres(camera: str, depth: np.ndarray) -> None:
    require_metres(camera, depth[:, ::8, ::8])


def load_policy(checkpoint: str | Path, device: str | None = None, **options: Any) -> Any:
    """Load a training run's latest checkpoint, or a given one, onto `device`: by default a GPU if there is one.

    `options` are those of `anyview serve`, as in `LiveSettings`. With any, the result is a `LivePolicy`, which drives
    one robot as the server would. With none it is the bare `Policy`, which also takes batches.
    """
    if not options:
        return runner.load_policy(checkpoint, device)
    settings = settings_from(LiveSettings, options, list(vars(LiveSettings())))
    return LivePolicy(Station(runner.load_policy(checkpoint, device), settings))
