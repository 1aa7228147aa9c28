"""Train on real pretrained encoders from the hub, and see the loss fall."""

import tempfile
from pathlib import Path

from timing import publish

from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.training.train import train

RUNS = {
    "act on timm/resnet18.a1_in1k, rays": TrainSettings(policy="act", geometry="rays", steps=60, batch_size=8),
    "act on timm/resnet18.a1_in1k, pointmap": TrainSettings(policy="act", geometry="pointmap", steps=60, batch_size=8),
    "smolvla on SmolVLM2-256M, pointmap": TrainSettings(
        policy="smolvla", size="small", geometry="pointmap", steps=60, batch_size=4
    ),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        record("lift", data, SimSettings(cameras="wide", episodes=20))
        figures = {}
        for number, (name, settings) in enumerate(RUNS.items()):
            result = train(data, Path(folder, str(number)), settings, save_every=15)
            figures[name] = {key: result[key] for key in ("encoder", "batch_size", "cpu_seconds", "history")}
        publish("pretrained", figures)
