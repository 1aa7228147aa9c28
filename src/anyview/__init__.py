"""Keep robot policies working when the camera moves.

Names load on first use, so `import anyview` brings in neither torch, LeRobot nor MuJoCo.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyview.calibration.calibrate import calibrate as calibrate
    from anyview.calibration.check.check import check as check
    from anyview.calibration.importing import import_dataset as import_dataset
    from anyview.calibration.tracker import Tracker as Tracker
    from anyview.cameras.settings import SourceSettings as SourceSettings
    from anyview.encoders.corrections import DeltaM as DeltaM
    from anyview.episode.actions import ActionSpec as ActionSpec
    from anyview.episode.episode import Episode as Episode
    from anyview.episode.episode import Footage as Footage
    from anyview.errors import AnyviewError as AnyviewError
    from anyview.evaluation.evaluate import evaluate as evaluate
    from anyview.evaluation.recorded import evaluate_recorded as evaluate_recorded
    from anyview.geometry.camera import Camera as Camera
    from anyview.geometry.canonical import CanonicalViews as CanonicalViews
    from anyview.geometry.canonical import VirtualCamera as VirtualCamera
    from anyview.geometry.maps import pointmap as pointmap
    from anyview.geometry.maps import raymap as raymap
    from anyview.geometry.redraw import redraw as redraw
    from anyview.geometry.rope import Rope3D as Rope3D
    from anyview.geometry.rope import rope_attention as rope_attention
    from anyview.geometry.view import View as View
    from anyview.importers.settings import ImportSettings as ImportSettings
    from anyview.robots.model import Robot as Robot
    from anyview.runtime.lerobot_robot import CalibratedRobot as CalibratedRobot
    from anyview.runtime.live import load_policy as load_policy
    from anyview.serving.client import RemotePolicy as RemotePolicy
    from anyview.sim.record import record as record
    from anyview.sim.settings import SimSettings as SimSettings
    from anyview.store.dataset import Dataset as Dataset
    from anyview.store.writer import DatasetWriter as DatasetWriter
    from anyview.training.settings import TrainSettings as TrainSettings
    from anyview.training.train import train as train
    from anyview.workers import cluster as cluster

_HOMES = {
    "ActionSpec": "episode.actions",
    "AnyviewError": "errors",
    "CalibratedRobot": "runtime.lerobot_robot",
    "Camera": "geometry.camera",
    "CanonicalViews": "geometry.canonical",
    "Dataset": "store.dataset",
    "DatasetWriter": "store.writer",
    "DeltaM": "encoders.corrections",
    "Episode": "episode.episode",
    "Footage": "episode.episode",
    "ImportSettings": "importers.settings",
    "RemotePolicy": "serving.client",
    "Robot": "robots.model",
    "Rope3D": "geometry.rope",
    "SimSettings": "sim.settings",
    "SourceSettings": "cameras.settings",
    "Tracker": "calibration.tracker",
    "TrainSettings": "training.settings",
    "View": "geometry.view",
    "VirtualCamera": "geometry.canonical",
    "calibrate": "calibration.calibrate",
    "check": "calibration.check.check",
    "cluster": "workers",
    "evaluate": "evaluation.evaluate",
    "evaluate_recorded": "evaluation.recorded",
    "import_dataset": "calibration.importing",
    "load_policy": "runtime.live",
    "pointmap": "geometry.maps",
    "raymap": "geometry.maps",
    "record": "sim.record",
    "redraw": "geometry.redraw",
    "rope_attention": "geometry.rope",
    "train": "training.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'anyview' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"anyview.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
