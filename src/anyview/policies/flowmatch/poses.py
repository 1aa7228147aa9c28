"""Between a dataset's actions and the end-effector poses that the flow runs over."""

from dataclasses import dataclass
from itertools import accumulate

import roma
import torch
from jaxtyping import Float
from torch import Tensor

from anyview.episode.actions import ActionSpec
from anyview.geometry.camera import matmul

POSE = 9


@dataclass(frozen=True, eq=False)
class Poses:
    """A sequence in the base frame for each arm of each sample. `b` runs over the samples, then the arms."""

    position: Float[Tensor, "b t 3"]
    rotation: Float[Tensor, "b t 3 3"]

    @classmethod
    def from_hands(cls, base_from_hands: Float[Tensor, "samples arms 4 4"]) -> Poses:
        """Make a sequence of one pose for each arm."""
        poses = base_from_hands.reshape(-1, 1, 4, 4)
        return cls(poses[..., :3, 3], poses[..., :3, :3])

    @classmethod
    def from_actions(cls, moves: Float[Tensor, "b t 6"], now: Poses, spec: ActionSpec) -> Poses:
        """Where the actions lead. Deltas are added up from the present pose."""
        shifts, turns = moves[..., :3], roma.rotvec_to_rotmat(moves[..., 3:])
        if spec.space == "ee_absolute":
            return cls(shifts, turns)
        compose = matmul if spec.frame == "ee" else lambda before, turn: matmul(turn, before)
        rotations = torch.stack(list(accumulate(turns.unbind(1), compose, initial=now.rotation[:, 0])), dim=1)
        if spec.frame == "ee":
            shifts = matmul(rotations[:, :-1], shifts.unsqueeze(3)).squeeze(3)
        return cls(now.position + shifts.cumsum(1), rotations[:, 1:])

    def as_actions(self, now: Poses, spec: ActionSpec) -> Float[Tensor, "b t 6"]:
        shifts, turns = self.position, self.rotation
        if spec.space == "ee_delta":
            shifts = shifts.diff(dim=1, prepend=now.position)
            before = torch.cat([now.rotation, turns[:, :-1]], dim=1)
            turns = matmul(before.mT, turns) if spec.frame == "ee" else matmul(turns, before.mT)
            if spec.frame == "ee":
                shifts = matmul(before.mT, shifts.unsqueeze(3)).squeeze(3)
        return torch.cat([shifts, roma.rotmat_to_rotvec(turns)], dim=2)

    @classmethod
    def from_vectors(cls, vectors: Float[Tensor, "b t 9"], start: Poses | None) -> Poses:
        position, rotation = vectors[..., :3], roma.special_gramschmidt(vectors[..., 3:].unflatten(2, (2, 3)).mT)
        if start is None:
            return cls(position, rotation)
        return cls(start.position + position, matmul(rotation, start.rotation))

    def as_vectors(self, start: Poses | None) -> Float[Tensor, "b t 9"]:
        """The position and the rotation's first two columns. With a `start`, their change from it, in base axes."""
        position, rotation = self.position, self.rotation
        if start is not None:
            position, rotation = position - start.position, matmul(rotation, start.rotation.mT)
        return torch.cat([position, rotation[..., 0], rotation[..., 1]], dim=2)

    def approach(self, now: Poses, steps: int, speeds: tuple[float, float]) -> tuple["Poses", Float[Tensor, "b t"]]:
        """A straight path to this one pose, within `speeds` in metres and radians a step, and how much is done."""
        shift = self.position - now.position
        turn = roma.rotmat_to_rotvec(matmul(self.rotation, now.rotation.mT))
        needed = torch.maximum(shift.norm(dim=2) / speeds[0], turn.norm(dim=2) / speeds[1])
        done = (torch.arange(1, steps + 1, device=shift.device) / needed).clamp(max=1)
        turns = roma.rotvec_to_rotmat(done.unsqueeze(2) * turn)
        return Poses(now.position + done.unsqueeze(2) * shift, matmul(turns, now.rotation)), done


def by_arm(values: Float[Tensor, "samples t arms n"]) -> Float[Tensor, "b t n"]:
    """Give each arm a sequence of its own, as `Poses` has them."""
    return values.transpose(1, 2).flatten(0, 1)


def by_step(values: Float[Tensor, "b t n"], arms: int) -> Float[Tensor, "samples t arms n"]:
    """Undo `by_arm`."""
    return values.unflatten(0, (-1, arms)).transpose(1, 2)
