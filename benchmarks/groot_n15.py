"""Our attention processor in GR00T N1.5's own DiT, at its published shape with random weights.

LeRobot 0.5.1 is the last release with N1.5. Get its wheel with `pip download lerobot==0.5.1 --no-deps`.
"""

import types
import zipfile
from pathlib import Path

import torch
import tyro
from timing import publish

from anyview.encoders.dit import DitRope, Placement
from anyview.encoders.geometries import GeometryConfig
from anyview.encoders.tokens import Places

SHAPE = {"num_attention_heads": 32, "attention_head_dim": 48, "num_layers": 16, "output_dim": 1024}
ACTIONS, QUERIES, IMAGE, TEXT, WIDTH = 16, 1 + 32 + 16, 256, 20, 2048


def main(wheel: Path) -> None:
    module = types.ModuleType("n15")
    with zipfile.ZipFile(wheel) as file:
        exec(file.read("lerobot/policies/groot/action_head/cross_attention_dit.py"), vars(module))
    torch.manual_seed(0)
    dit = module.DiT(**SHAPE, interleave_self_attention=True, positional_embeddings=None, cross_attention_dim=WIDTH)
    inputs = {
        "hidden_states": torch.randn(1, QUERIES, 1536),
        "encoder_hidden_states": torch.randn(1, TEXT + IMAGE, WIDTH),
    }
    inputs |= {"timestep": torch.tensor([500]), "encoder_attention_mask": None}
    image_mask, points = torch.arange(TEXT + IMAGE)[None] >= TEXT, torch.rand(1, IMAGE, 3)
    with torch.no_grad():
        stock = dit.eval().requires_grad_(False)(**inputs)
    rope = DitRope(dit, GeometryConfig("rope-delta"))

    def run(points):
        with rope.placed(Placement([Places(points, image_mask[:, TEXT:])], image_mask, points[:, 0], ACTIONS)):
            return dit(**inputs)

    (placed := run(points)).square().mean().backward()
    figures = {
        "wheel": wheel.name,
        "blocks_with_rope": sum("Rope" in type(x.attn1.processor).__name__ for x in dit.transformer_blocks),
        "largest_change_at_zero_positions": (run(0 * points) - stock).abs().max().item(),
        "largest_change_with_positions": (placed - stock).abs().max().item(),
        "delta_m_gradient_norm": rope.correction.head[-1].weight.grad.norm().item(),
    }
    publish("groot-n15", figures)


if __name__ == "__main__":
    tyro.cli(main)
