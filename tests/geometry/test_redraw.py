import math

import pytest
import torch
from hypothesis import given
from support import DEVICES, random_camera, random_depth, seeds, view_in
from torch.testing import assert_close

from anyview import Camera, CanonicalViews, View, VirtualCamera, pointmap, raymap, redraw
from anyview.encoders.defaults import UNDER_THE_HAND, compact_views, with_whole_view
from anyview.geometry.placement import centred_intrinsics, look_at, rigid
from anyview.sim.env import ArmEnv
from anyview.sim.rig import parse_cameras


def random_view(seed, batch=(2,), device="cpu"):
    rgb, depth = random_depth(seed + 1, (*batch, 3, 12, 16)) / 2, random_depth(seed, (*batch, 12, 16))
    return View(rgb.to(device), depth.to(device), random_camera(seed, batch).to(device))


def along_z(size, z=0.0):
    return Camera(centred_intrinsics(1.0, size), rigid(translation=(0, 0, z)), size)


def wall(distance, colour, size):
    return View(torch.full((3, *size), colour), torch.full(size, distance), along_z(size))


@given(seeds)
def test_the_same_camera_sees_the_same_picture(seed):
    view = random_view(seed)
    view.depth[:, 5, 5] = float("nan")
    drawn = redraw([view], view.camera)
    assert_close(drawn.depth, view.depth.nan_to_num(0), atol=1e-5, rtol=0)
    assert torch.equal(drawn.rgb, view.rgb * view.depth.isfinite()[:, None])


@pytest.mark.parametrize("order", [1, -1])
def test_a_sparse_foreground_hides_a_dense_background(order):
    drawn = redraw([wall(1.0, 0.25, (8, 8)), wall(2.0, 0.75, (64, 64))][::order], along_z((30, 30)))
    assert (drawn.rgb == 0.25).all()
    assert_close(drawn.depth, torch.ones(30, 30))


def test_what_is_nearer_than_the_cut_or_behind_the_camera_is_not_drawn():
    walls = [wall(1.0, 0.25, (16, 16)), wall(2.0, 0.75, (16, 16))]
    assert (redraw(walls, along_z((8, 8)), near=1.5).rgb == 0.75).all()
    assert (redraw(walls, along_z((8, 8), z=1.2), reach=3).rgb[:, 4, 4] == 0.75).all()
    assert not redraw(walls, along_z((8, 8), z=3.0)).depth.any()


@pytest.mark.parametrize("seed", range(4))
def test_redrawing_matches_what_the_simulator_sees_from_there(seed):
    observation, _ = ArmEnv(cameras=parse_cameras("fixed,side,side,front", (160, 160))).reset(seed=seed)
    truth, *others = (view_in(observation, name) for name in ("scene", "scene2", "scene3", "scene4"))
    truth = truth.crop(1, 1, 159, 159).resize((53, 53))
    drawn = redraw(others, truth.camera)
    both = (drawn.depth > 0) & (truth.depth > 0) & (truth.depth < 1.3)
    assert both.float().mean() > 0.4
    error = (drawn.depth - truth.depth)[both]
    assert error.abs().median() < 0.006
    assert (error.abs() < 0.03).float().mean() > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_the_cube_is_in_the_same_place_whatever_camera_saw_it(seed):
    views = CanonicalViews([VirtualCamera(pixels=64, clearance=0.03)])
    for cameras in ("fixed", "front", "side"):
        env = ArmEnv(cameras=parse_cameras(cameras, (160, 160)))
        observation, _ = env.reset(seed=seed)
        gripper = torch.tensor(env.arm.base_from_ee[None, :3, 3]).float()
        (top,) = views([view_in(observation)], gripper)
        red = top.rgb[:, 0] > 3 * top.rgb[:, 1]
        seen = top.pointmap()[0].movedim(1, -1)[red].mean(0)
        assert_close(seen[:2], torch.tensor(env.data.body("cube").xpos[:2]).float(), atol=0.012, rtol=0)


@given(seeds)
def test_an_isolated_view_keeps_a_cube_and_a_flat_mark_and_not_the_table(seed):
    env = ArmEnv("push", parse_cameras("fixed", (160, 160)), depth_noise=True)
    observation, _ = env.reset(seed=seed)
    virtual = VirtualCamera(pixels=64, follow_gripper=False, target=(0.6, 0, 0.05), clearance=0.0, isolate=True)
    (top,) = CanonicalViews([virtual])([view_in(observation)])
    points, kept = top.pointmap()
    cube, mark = torch.cdist(torch.tensor(env.landmarks()[:, :2]).float(), points.movedim(1, -1)[kept][:, :2])
    assert (cube < 0.02).sum() >= 5 and (mark < 0.1).sum() > 150  # Of about 12 and 300.
    assert ((cube > 0.06) & (mark > 0.13)).sum() <= 8
    assert len(top.rgb.movedim(1, -1)[~kept].unique(dim=0)) == 1


@pytest.mark.parametrize(
    "views", [compact_views(), with_whole_view(VirtualCamera(pixels=64, clearance=UNDER_THE_HAND))]
)
def test_the_default_views_keep_a_pale_flat_thing_under_the_hand_and_the_top_of_a_tall_one(views):
    camera = Camera(centred_intrinsics(0.8, (200, 200)), look_at((0.9, 0.1, 0.7), (0, 0, 0), (0, 0, 1)), (200, 200))
    rays = raymap(camera).movedim(0, -1)[..., :3]
    start, forward = camera.position, rays @ camera.base_from_camera[:3, 2]
    rgb, depth = torch.full((3, 200, 200), 0.8), -start[2] / rays[..., 2] * forward
    # A card on the table, the hand's top 12 cm above it, and the lid of something 20 cm tall.
    for (x, y, z), half, grey in [((0, 0, 0.001), 0.03, 0.85), ((0, 0, 0.12), 0.04, 0.1), ((0, 0.2, 0.2), 0.03, 0.4)]:
        along = (z - start[2]) / rays[..., 2]
        hit = ((start + along[..., None] * rays)[..., :2] - torch.tensor([x, y])).abs().amax(-1) < half
        rgb[:, hit], depth[hit] = grey, (along * forward)[hit]
    drawn = CanonicalViews(views)([View(rgb, depth, camera)], torch.tensor([0, 0, 0.03]))
    for grey in (0.85, 0.4):
        assert max(((x.rgb[0] - grey).abs() < 1e-4)[x.depth > 0].sum() for x in drawn) >= 6


def test_an_isolated_view_keeps_a_pit_and_drops_the_floor_and_stray_depths():
    view = wall(1.0, 0.5, (40, 40))
    view.depth[4:12, 4:12], view.depth[:, 32:], view.depth[24, 16] = 1.1, 1.8, 0.9
    wide = VirtualCamera(elevation=-math.pi / 2, width=2.4, pixels=80, follow_gripper=False, isolate=True)
    (drawn,) = CanonicalViews([wide])([view])
    points, kept = drawn.pointmap()
    assert kept.sum() >= 36  # The pit is seven pixels wide, less what its rim covers.
    assert_close(points[2][kept], torch.full_like(points[2][kept], 1.1), atol=1e-4, rtol=0)
    assert not CanonicalViews([wide])([wall(0.0, 0.5, (40, 40))])[0].depth.any()


def test_a_virtual_camera_has_the_width_and_bearing_it_was_given():
    target = (0.4, 0.1, 0.2)
    virtual = VirtualCamera(math.pi / 2, 0.0, 0.5, 50, follow_gripper=False, target=target)
    camera = CanonicalViews([virtual])([random_view(0, ())])[0].camera
    pixels, _ = camera.project(torch.tensor(target) + torch.tensor([[0, 0, 0], [0.25, 0, 0], [0, 0, 0.25]]))
    assert_close(pixels, torch.tensor([[24.5, 24.5], [-0.5, 24.5], [24.5, -0.5]]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_the_geometry_compiles_to_one_graph_with_the_same_results(device):
    canonical = CanonicalViews([VirtualCamera(width=3.0, pixels=8)])

    def everything(rgb, depth, intrinsics, pose, gripper):
        view = View(rgb, depth, Camera(intrinsics, pose, (12, 16))).mirror().crop(1, 2, 10, 12)
        (drawn,) = canonical([view], gripper)
        return *pointmap(view.depth, view.camera, gripper), raymap(view.camera), drawn.rgb, drawn.depth

    view = random_view(0, device=device)
    inputs = (
        view.rgb,
        view.depth,
        view.camera.intrinsics,
        view.camera.base_from_camera,
        torch.zeros(2, 3, device=device),
    )
    expected = everything(*(x.cpu() for x in inputs))
    assert expected[-1].any()
    # Inductor, the default, needs a C++ compiler on a CPU; the geometry benchmark runs it.
    compiled = torch.compile(everything, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    assert_close(compiled(*inputs), expected, atol=1e-4, rtol=0, check_device=False)
