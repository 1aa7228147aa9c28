"""Any other LeRobot policy, run through its own `select_action`. It gets colour, the state and the instruction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from draccus.utils import DraccusException
from lerobot.configs import PreTrainedConfig
from lerobot.policies import get_policy_class
from torch import Tensor, nn

from anyview.encoders.geometries import GeometryConfig
from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.policies.config import ChunkConfig
from anyview.policies.weights import WEIGHTS, find_file, read_weights

_WORDLESS = ("vqbet", "tdmpc")


@dataclass
class StockConfig(ChunkConfig):
    kind: str = ""

    @property
    def policy(self) -> str:
        return self.kind

    @property
    def reads_task(self) -> bool:  # type: ignore[override]
        return self.kind not in _WORDLESS

    @property
    def observation_delta_indices(self) -> list[int] | None:  # type: ignore[override]
        return list(range(1 - self.n_obs_steps, 1)) if self.n_obs_steps > 1 else None

    def get_optimizer_preset(self) -> Any:
        raise NotImplementedError("anyview runs this policy, and LeRobot trains it.")

    def get_scheduler_preset(self) -> None:
        return None


class Stock(nn.Module):
    """Keeps no state from one chunk to the next, so that many robots and episodes can share it."""

    def __init__(self, checkpoint: str | Path, device: str) -> None:
        super().__init__()
        try:
            own: Any = PreTrainedConfig.from_pretrained(checkpoint, cli_overrides=[f"--device={device}"])
            kind = get_policy_class(own.type)
        except (DraccusException, ValueError) as error:
            raise AnyviewError(f"Neither anyview nor LeRobot can load the policy in {checkpoint}: {error}") from error
        self.inner, self.own_config = kind.from_pretrained(checkpoint, config=own), own
        _require_loaded(self.inner, find_file(checkpoint, WEIGHTS))
        steps = getattr(own, "n_action_steps", None) or getattr(own, "action_chunk_size", 1)
        self.config = StockConfig(
            kind=own.type,
            geometry=GeometryConfig("rgb"),
            input_features=own.input_features,
            output_features=own.output_features,
            n_obs_steps=own.n_obs_steps,
            chunk_size=steps,
            n_action_steps=steps,
            device=device,
        )

    def reset(self) -> None:
        self.inner.reset()

    def predict_action_chunk(self, batch: dict[str, Any]) -> Tensor:
        config = self.config
        self.inner.reset()
        for step in range(config.n_obs_steps):
            frame = batch | {key: batch[key][:, step] for key in config.observation_keys if config.n_obs_steps > 1}
            for name, size in config.cameras.items():
                frame[keys.rgb(name)] = F.interpolate(frame[keys.rgb(name)], size, mode="bilinear", antialias=True)
            frame = {key: value for key, value in frame.items() if value is not None}
            if step:  # The earlier frames only fill LeRobot's queues of observations.
                self.inner._queues[keys.ACTION].clear()
            first = self.inner.select_action(dict(frame))
        rest = [self.inner.select_action(dict(frame)) for _ in range(config.n_action_steps - 1)]
        return torch.stack([first, *rest], dim=1)


def _require_loaded(model: nn.Module, path: Path) -> None:
    """LeRobot only logs a failure to load. Some policies rename their weights, so these are told by their sums."""

    def summary(values: Tensor) -> tuple[int, float]:
        return values.numel(), float(values.flatten()[:256].cpu().bfloat16().double().sum())

    stored = set(map(summary, read_weights(path).values()))
    if strays := [name for name, values in model.named_parameters() if summary(values.detach()) not in stored]:
        raise AnyviewError(f"Cannot load the weights in {path}: {len(strays)} did not load, such as {strays[0]}.")
