"""The flow-matching policy: rectified flow over end-effector poses, against 3D scene tokens and an instruction."""

from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from lerobot.policies.pretrained import PreTrainedPolicy
from torch import Tensor

from anyview.episode import keys
from anyview.errors import AnyviewError
from anyview.policies.flowmatch.configuration_flowmatch import KEYPOSE, KEYPOSE_ACTION, FlowmatchConfig
from anyview.policies.flowmatch.network import FlowNetwork, Scene
from anyview.policies.flowmatch.poses import POSE, Poses, by_arm, by_step
from anyview.policies.host import ChunkHost

_POSITION_WEIGHT, _ROTATION_WEIGHT = 30.0, 10.0
_TIME_SPREAD = 1.5


class FlowmatchPolicy(ChunkHost, PreTrainedPolicy):
    config_class = FlowmatchConfig
    name = "anyview_flowmatch"
    config: FlowmatchConfig

    def _build(self, fresh: bool, **_: Any) -> None:
        config = self.config
        if not config.pose_range:
            raise AnyviewError("Policy flowmatch takes its workspace from a dataset. Build it through a trainer.")
        state = config.robot_state_feature
        self.network = FlowNetwork(config, 0 if state is None else state.shape[0], download=fresh)
        self.reset()

    def _attach_geometry(self) -> None:
        self.network.attach_geometry()

    def forward(self, batch: dict[str, Tensor]) -> tuple[Tensor, dict[str, float]]:
        config, arms = self.config, self.config.geometry.arms
        scene, now = self._read(batch, from_dataset=True)
        if not config.keyposes:
            actions, real = batch[keys.ACTION], ~batch[keys.ACTION_IS_PAD]
            poses = Poses.from_actions(by_arm(actions[..., config.pose_entries]), now, config.spec)
        elif KEYPOSE in batch:
            actions = torch.stack([batch[keys.ACTION][:, 0], batch[KEYPOSE_ACTION]], dim=1)
            poses, real = Poses.from_hands(batch[KEYPOSE]), torch.ones_like(actions[:, :1, 0])
        else:
            raise AnyviewError("LeRobot's trainer gives no keyposes. Train with `anyview train`.")
        low, high = actions.new_tensor(config.pose_range)
        vectors = by_step(poses.as_vectors(self._start(now)), arms).flatten(2)
        clean = (2 * (vectors - low) / (high - low) - 1).reshape(len(vectors), 1, -1, POSE)
        noise = torch.randn_like(clean.expand(-1, config.noise_draws, -1, -1))
        time = (_TIME_SPREAD * torch.randn_like(noise[:, :, 0, 0])).sigmoid()
        noisy = clean.lerp(noise, time[..., None, None])
        output, logits, summaries = self._denoise(scene, now, noisy, time)

        errors = (output - (clean if config.predicts_pose else noise - clean)).abs()
        each = _POSITION_WEIGHT * errors[..., :3].mean(3) + _ROTATION_WEIGHT * errors[..., 3:].mean(3)
        low, high = actions.new_tensor(config.gripper_levels).view(-1, 2).T
        closed = (actions[..., list(config.spec.gripper)] - low) / (high - low).clamp(min=1e-9)
        if config.keyposes:  # Each arm's token has its commands for the way, and then those for there.
            closed = closed.unflatten(2, (arms, len(config.switches) // arms)).transpose(1, 2)
        closed = closed.reshape(len(closed), 1, *logits.shape[2:])
        each = each + F.binary_cross_entropy_with_logits(logits, closed.expand_as(logits), reduction="none").sum(3)
        losses = {"action_loss": (each.mean(1) * real.repeat_interleave(arms, dim=1)).mean()}
        if config.geometry.gripper_head:
            external = [i for i, name in enumerate(config.cameras) if config.mounts.get(name) != "wrist"]
            head = self.network.geometry_fusion["gripper_head"]
            losses["aux_loss"] = head(
                summaries[:, :, external].flatten(1, 2), by_step(now.position, arms)[:, 0].mean(1)
            )
        return torch.stack(list(losses.values())).sum(), {name: value.item() for name, value in losses.items()}

    @torch.no_grad()
    def predict_action_chunk(self, batch: dict[str, Tensor], **_: Any) -> Tensor:
        self.eval()
        config, arms = self.config, self.config.geometry.arms
        scene, now = self._read(batch)
        noisy = torch.randn(len(scene.condition), 1, len(self.network.order), POSE, device=now.position.device)
        for step in range(config.flow_steps):
            time = torch.full_like(noisy[:, :, 0, 0], 1 - step / config.flow_steps)
            output, logits = self._denoise(scene, now, noisy, time)[:2]
            velocity = (noisy - output) / time[..., None, None] if config.predicts_pose else output
            noisy = noisy - velocity / config.flow_steps

        vectors, closed = (by_arm(x[:, 0].unflatten(1, (-1, arms))) for x in (self._unscale(noisy), logits.sigmoid()))
        poses = Poses.from_vectors(vectors, self._start(now))
        if config.keyposes:
            poses, done = poses.approach(now, config.chunk_size, config.speeds)
            # The gripper switches in the last third of a chunk, and only if the arm was there by the half.
            late = torch.arange(config.chunk_size, device=done.device) >= config.chunk_size * 2 // 3
            on_the_way, there = closed.unflatten(2, (2, len(config.switches) // arms)).unbind(2)
            closed = torch.where((late & (done[:, config.chunk_size // 2, None] == 1)).unsqueeze(2), there, on_the_way)
        moves, closed = (by_step(x, arms).flatten(2) for x in (poses.as_actions(now, config.spec), closed))
        low, high = closed.new_tensor(config.gripper_levels).view(-1, 2).T
        closed = torch.where(closed.new_tensor(config.switches, dtype=torch.bool), closed.round(), closed)
        entries = torch.cat([moves, low.lerp(high, closed)], dim=2)
        return entries[..., torch.tensor([*chain(*config.pose_entries), *config.spec.gripper]).argsort()]

    def _read(self, batch: dict[str, Any], from_dataset: bool = False) -> tuple[Scene, Poses]:
        pictures = self.pictures(batch, from_dataset)
        now, arms = Poses.from_hands(batch[self.config.geometry.hand_key]), self.config.geometry.arms
        state = [by_step(now.as_vectors(None), arms).flatten(1)]
        if self.config.robot_state_feature is not None:
            state.append(batch[keys.STATE].reshape(len(state[0]), -1))
        tasks = batch[keys.TASK]
        tasks = [tasks] * len(state[0]) if isinstance(tasks, str) else tasks
        return self.network.read(pictures, tasks, torch.cat(state, dim=1), by_step(now.position, arms)[:, 0]), now

    def _denoise(self, scene: Scene, now: Poses, noisy: Tensor, time: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        metres, arms = self._unscale(noisy)[..., :3], self.config.geometry.arms
        if self.config.relative:
            metres = metres + by_step(now.position, arms).repeat(1, 1, noisy.shape[2] // arms, 1)
        return self.network.denoise(scene, noisy, metres, time)

    def _start(self, now: Poses) -> Poses | None:
        return now if self.config.relative else None

    def _unscale(self, vectors: Tensor) -> Tensor:
        ranges = vectors.new_tensor(self.config.pose_range).view(2, -1, POSE)
        low, high = ranges.repeat(1, vectors.shape[2] // ranges.shape[1], 1)
        return low.lerp(high, (vectors + 1) / 2)
