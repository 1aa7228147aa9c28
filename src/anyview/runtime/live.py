"""A policy that drives one robot. The server has one for each connection."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from anyview.cameras.live import LiveCameras
from anyview.episode import keys
from anyview.episode.observation import conform, require_geometry
from anyview.errors import AnyviewError
from anyview.runtime import policy as runner
from anyview.runtime.chunks import Observation, UnsafeError, as_history
from anyview.runtime.deployment import Deployment
from anyview.runtime.safety.guard import Guard
from anyview.runtime.safety.guarded import Guarded
from anyview.runtime.safety.scale import require_plausible_depth
from anyview.runtime.settings import LiveSettings, settings_from
from anyview.runtime.supervisor import Supervisor


class LivePolicy(Guarded):
    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.config = deployment, deployment.policy.config
        self._cameras, self._supervisor = (
            LiveCameras(deployment.files, deployment.rig.robot),
            Supervisor(deployment.rig),
        )
        self._sizes: dict[str, tuple[int, ...]] = {}
        self._passed: dict[str, np.ndarray] = {}  # The last poses, which need no second check.
        self.seen: dict[str, Any] = {}
        """The latest observation that was planned from, with the poses and pictures that the policy got."""
        super().__init__(deployment.rules, deployment.policy.history, deployment.rig.steps)

    def reset(self) -> None:
        super().reset()
        self._supervisor.reset()

    def _planner_status(self) -> dict[str, Any]:
        return self._supervisor.status()

    def _propose(self, history: list[dict[str, Any]]) -> np.ndarray:
        deployment = self.deployment
        history = [self._cameras(x) for x in history]
        self._require_plausible(history[-1])
        self._passed = {key: x for key, x in history[-1].items() if key.startswith(keys.extrinsics(""))}
        self._sizes = {name: history[-1][keys.rgb(name)].shape for name in deployment.rig.tracked}
        seen = self._supervisor.see(history, self._ahead_of_the_clock())
        chunk, self.seen = self._supervisor.intervene(history[-1]), seen[-1]
        return self._supervisor.for_robot(deployment.policy.plan(seen, checked=True)) if chunk is None else chunk

    def _copy(self, observation: Observation) -> dict[str, Any]:
        return conform(observation, self.deployment.fields)

    def _require_plausible(self, observation: Observation) -> None:
        for name, rules in self.deployment.rules.cameras.items():
            if rules.reads_depth and keys.depth(name) in observation:
                require_plausible_depth(name, observation, rules.outlook, rules.stands)

    def _require_sound(self, observation: Observation) -> None:
        """What a calibration file supplies or changes has been checked with the file."""
        deployment = self.deployment
        unchecked = {x for x in deployment.used if not np.array_equal(observation.get(x, 0), self._passed.get(x, ()))}
        for name, (height, width) in self.config.cameras.items():
            shape, file = observation[keys.rgb(name)].shape, deployment.files.get(name)
            if self._sizes.get(name, shape) != shape:
                raise AnyviewError(
                    f"{keys.rgb(name)} had shape {self._sizes[name]} and now has {shape}. Keep one size."
                )
            if name not in deployment.rig.restored and abs(shape[0] * width / (shape[1] * height) - 1) > 0.02:
                raise AnyviewError(
                    f"{keys.rgb(name)} has shape {shape}, but the policy learned from {(height, width, 3)}, and would "
                    "see it stretched. Crop it to that shape."
                )
            depth, aligns = observation.get(keys.depth(name)), file is not None and file.depth_lens is not None
            if depth is not None and depth.shape != shape[:2] and not aligns:
                raise AnyviewError(f"{keys.depth(name)} has shape {depth.shape}. Align it to the colour's {shape[:2]}.")
            if file is not None and (file.depth_scale != 1 or file.depth_unit is not None):
                unchecked.discard(keys.depth(name))
        require_geometry(observation, {x: observation[keys.rgb(x)].shape[:2] for x in self.config.cameras}, unchecked)


class LoadedPolicy(LivePolicy):
    """What `load_policy` gives with no options. It has the model's own attributes, and takes batches too.

    A batch of several observations is many simulators' and no arm's, so it goes straight to the model.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "deployment").policy, name)

    def compile(self) -> Self:
        self.deployment.policy.compile()
        return self

    def reset(self) -> None:
        super().reset()
        self.deployment.policy.reset()

    def __call__(self, observation: Observation) -> np.ndarray:
        if (size := self._batch_size(observation)) is None:
            return super().__call__(observation)
        return super().__call__(self._first(observation))[None] if size == 1 else self.deployment.policy(observation)

    def plan(self, observation: Observation | Sequence[Observation], *_: Any, **options: Any) -> np.ndarray:
        """The chunk for this observation alone. It keeps no state, so it tracks nothing and sees no change."""
        chunk, latest = self.deployment.policy.plan(observation, **options), as_history(observation)[-1]
        if (size := self._batch_size(latest)) not in (None, 1):
            return chunk
        seen, kept = self._copy(self._first(latest) if size else latest), self._guard
        self._guard = Guard(self._rules)
        try:
            self._reason = self._guard.see(seen)
            try:
                self._require_plausible(seen)
            except UnsafeError as error:
                self._reason = self._reason or str(error)
            return self._commands(None if self._reason else chunk[0] if size else chunk).reshape(chunk.shape)
        finally:
            self._guard = kept

    def _batch_size(self, observation: Observation) -> int | None:
        shape = np.shape(observation.get(keys.rgb(next(iter(self.config.cameras))), ()))
        return shape[0] if len(shape) > 3 else None

    def _first(self, batch: Observation) -> Observation:
        return {key: x if isinstance(x, str) else x[0] for key, x in batch.items() if key in self.deployment.fields}


def load_policy(checkpoint: str | Path, device: str | None = None, **options: Any) -> Any:
    """Load a training run's latest checkpoint, or a given one, behind the safety layer.

    Args:
        checkpoint: A run's folder, one checkpoint in it, or a model's name on the hub.
        device: `cpu` or `cuda`. By default a GPU, if there is one.
        options: Those of `anyview serve`, as in `LiveSettings`.
    """
    settings = settings_from(LiveSettings, options, list(vars(LiveSettings())))
    return (LivePolicy if options else LoadedPolicy)(Deployment(runner.load_policy(checkpoint, device), settings))
