"""Pointmaps and rays against kornia, and against the time to allocate and fill their outputs."""

import kornia
import torch
from timing import publish, race

from anyview import Camera, CanonicalViews, View, VirtualCamera, pointmap, raymap
from anyview.geometry.placement import centred_intrinsics, look_at

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def measure(batch, height, width, compiled=False):
    size = (height, width)
    matrices = centred_intrinsics(0.8, size), look_at((1.2, 0.3, 0.6), (0.5, 0, 0))
    intrinsics, pose = (torch.tensor(x, dtype=torch.float32, device=DEVICE).repeat(batch, 1, 1) for x in matrices)
    camera, gripper = Camera(intrinsics, pose, size), torch.tensor([0.5, 0, 0.2], device=DEVICE).repeat(batch, 1)
    depth = 0.5 + torch.rand(batch, *size, device=DEVICE)
    depth[torch.rand_like(depth) < 0.05] = 0
    view, canonical = View(torch.rand(batch, 3, *size, device=DEVICE), depth, camera), CanonicalViews([VirtualCamera()])

    def fill(channels, dtype=torch.float32):
        return torch.empty(batch, channels, *size, dtype=dtype, device=DEVICE).fill_(1)

    def with_kornia():
        local = kornia.geometry.depth.depth_to_3d_v2(depth, intrinsics)
        return kornia.geometry.transform_points(pose, local.flatten(1, 2))

    ours = {
        "pointmap": lambda: pointmap(depth, camera, gripper),
        "raymap": lambda: raymap(camera),
        "canonical": lambda: canonical([view], gripper)[0].depth,
    }
    contenders = {"fill_pointmap": lambda: (fill(3), fill(1, torch.bool)), "fill_raymap": lambda: fill(6), **ours}
    contenders["kornia"] = with_kornia
    if compiled:
        for name, run in ours.items():
            contenders[f"{name}_compiled"] = torch.compile(run, fullgraph=True, dynamic=False)
        torch.testing.assert_close(contenders["pointmap_compiled"](), ours["pointmap"]())
        torch.testing.assert_close(contenders["raymap_compiled"](), ours["raymap"]())
        assert ((contenders["canonical_compiled"]() - ours["canonical"]()).abs() < 1e-5).float().mean() > 0.999
    ms = race(contenders, calls=min(50, max(1, 400 // batch)))
    return {
        "shape": [batch, *size],
        "threads": torch.get_num_threads(),
        "milliseconds": ms,
        "pointmap_over_fill": round(ms["pointmap"] / ms["fill_pointmap"], 2),
        "raymap_over_fill": round(ms["raymap"] / ms["fill_raymap"], 2),
        "kornia_over_pointmap": round(ms["kornia"] / ms["pointmap"], 2),
    }


if __name__ == "__main__":
    rows = [measure(64, 256, 256, compiled=True), measure(1, 256, 256), measure(1, 720, 1280)]
    rows.append(measure(640, 256, 256, compiled=DEVICE == "cuda"))
    torch.set_num_threads(1)
    publish(f"geometry-{DEVICE}", [*rows, measure(64, 256, 256), measure(1, 256, 256)])
