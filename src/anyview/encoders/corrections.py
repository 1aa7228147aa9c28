"""Learned corrections to a camera's rotary table, predicted from a summary of its image and nothing else."""

import math

import roma
import torch
from jaxtyping import Float
from torch import Tensor, nn

from anyview.encoders import CorrectionName
from anyview.encoders.tokens import Places
from anyview.geometry.camera import matmul
from anyview.geometry.rope import CODE, Rope3D, Table

_LARGEST_NORM = 3.0
_BLOCKS = 4


class Correction(nn.Module):
    """One head serves every camera. With a `spread` of 0 it starts as the identity."""

    def __init__(self, summary_width: int, hidden: int, outputs: int, spread: float) -> None:
        super().__init__()
        last = nn.Linear(hidden, outputs)
        nn.init.normal_(last.weight, std=spread)
        nn.init.zeros_(last.bias)
        self.head = nn.Sequential(nn.Linear(summary_width, hidden), nn.Linear(hidden, hidden), nn.ReLU(), last)

    def forward(self, summary: Float[Tensor, "b d"]) -> Tensor:
        """The correction for each sample, in float32."""
        with torch.autocast(summary.device.type, enabled=False):
            return self._finish(self.head(summary.to(next(self.parameters()).dtype)).float())

    def correct(self, correction: Tensor, places: Places, plain: Table) -> Table:
        """`plain` is the table of `places`, so corrections never compound. Invalid tokens keep the identity."""
        raise NotImplementedError

    def _finish(self, prediction: Tensor) -> Tensor:
        return prediction


class DeltaM(Correction):
    """ΔM: a rotation of the table's own entries, `size` of them at a time. It is not an estimate of the calibration."""

    def __init__(self, summary_width: int, hidden: int, size: int = CODE, spread: float = 0.01) -> None:
        super().__init__(summary_width, hidden, size * size, spread)
        self.size = size

    def correct(self, correction: Float[Tensor, "b size size"], places: Places, plain: Table) -> Table:
        change = correction - torch.eye(self.size, device=plain.device)
        # A product with rows of 6 is slow, so a few frequencies share a block-diagonal matrix.
        blocks = torch.eye(math.gcd(plain.shape[2] // self.size, _BLOCKS), device=plain.device)
        change = torch.kron(blocks.unsqueeze(0), change.mT.contiguous())
        codes = (plain * places.valid.unsqueeze(2).float()).view(len(plain), -1, change.shape[2])
        with torch.autocast(plain.device.type, enabled=False):
            return torch.baddbmm(plain.reshape(codes.shape), codes, change).view_as(plain)

    def _finish(self, prediction: Tensor) -> Float[Tensor, "b size size"]:
        square = prediction.unflatten(1, (self.size, self.size))
        skew = square - square.mT
        # Written so that the derivative at zero is one. With min(norm, 3) / norm, a zero head could never move.
        squared_norm = skew.square().sum((1, 2), keepdim=True).clamp(min=_LARGEST_NORM**2)
        return torch.linalg.matrix_exp((skew * _LARGEST_NORM * squared_norm.rsqrt()).contiguous())


class RigidCorrection(Correction):
    """The comparison arm that turns the points about the base and shifts them."""

    def __init__(self, summary_width: int, hidden: int, rope: Rope3D, spread: float = 0.01) -> None:
        super().__init__(summary_width, hidden, 6, spread)
        self.rope = rope

    def correct(self, correction: Float[Tensor, "b 6"], places: Places, plain: Table) -> Table:
        turn, shift = correction.split(3, dim=1)
        return self.rope(matmul(places.points, roma.rotvec_to_rotmat(turn).mT) + shift.unsqueeze(1), places.valid)


def build_correction(name: CorrectionName, summary_width: int, hidden: int, rope: Rope3D, spread: float) -> Correction:
    if name == "rigid":
        return RigidCorrection(summary_width, hidden, rope, spread)
    return DeltaM(summary_width, hidden, CODE if name == "6x6" else rope.width, spread)


class GripperHead(nn.Module):
    """The comparison arm that must tell the gripper's position from a camera's summary. It only adds a loss."""

    def __init__(self, summary_width: int, hidden: int) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Linear(summary_width, hidden), nn.ReLU(), nn.Linear(hidden, 3))

    def forward(self, summaries: Float[Tensor, "b views d"], gripper: Float[Tensor, "b 3"]) -> Tensor:
        """The mean absolute error, in decimetres."""
        errors = (self.head(summaries).float() - 10 * gripper.unsqueeze(1)).abs()
        return errors.sum() / max(errors.numel(), 1)
