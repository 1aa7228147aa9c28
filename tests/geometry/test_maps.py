import kornia
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICES, random_camera, random_depth, reference_points, seeds
from torch.testing import assert_close

from anyview import AnyviewError, Camera, pointmap, raymap

batches = st.sampled_from([(), (1,), (3,), (2, 3)])


@given(seeds, batches)
def test_pointmap_is_the_textbook_formula(seed, batch):
    camera, depth = random_camera(seed, batch), random_depth(seed, (*batch, 12, 16))
    points, valid = pointmap(depth, camera)
    assert valid.all() and valid.shape == depth.shape
    assert_close(points.double(), reference_points(depth, camera), atol=1e-5, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("autocast", [False, True])
def test_maps_are_within_a_hundredth_of_a_millimetre_at_two_metres(device, autocast):
    camera, depth = random_camera(0, (8,), (256, 256)).to(device), torch.full((8, 256, 256), 2.0, device=device)
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        points, rays = pointmap(depth, camera)[0], raymap(camera)
    assert points.dtype == rays.dtype == torch.float32
    expected = reference_points(depth, camera)
    assert (points.cpu() - expected).norm(dim=1).max() < 1e-5
    towards = expected - camera.position.cpu()[..., None, None]
    assert (rays[:, :3].cpu() * towards.norm(dim=1, keepdim=True) - towards).norm(dim=1).max() < 1e-5


def test_pointmap_agrees_with_kornia():
    camera, depth = random_camera(1, (2,)), random_depth(1, (2, 12, 16))
    camera.intrinsics[:, 0, 1] = 0  # kornia ignores skew.
    local = kornia.geometry.depth.depth_to_3d_v2(depth, camera.intrinsics).flatten(1, 2)
    expected = kornia.geometry.transform_points(camera.base_from_camera, local)
    assert_close(pointmap(depth, camera)[0].flatten(2).mT, expected, atol=1e-5, rtol=0)


@given(seeds)
def test_points_project_back_to_their_pixels(seed):
    camera, depth = random_camera(seed), random_depth(seed, (12, 16))
    pixels, z = camera.project(pointmap(depth, camera)[0].flatten(1).T)
    assert_close(pixels, torch.cartesian_prod(torch.arange(12.0), torch.arange(16.0)).flip(1), atol=1e-3, rtol=0)
    assert_close(z, depth.flatten(), atol=1e-5, rtol=0)


@given(seeds)
def test_the_origin_shifts_points_and_keeps_the_axes(seed):
    camera, depth, origin = random_camera(seed, (2,)), random_depth(seed, (2, 12, 16)), random_depth(seed, (2, 3))
    expected = pointmap(depth, camera)[0] - origin[..., None, None]
    assert_close(pointmap(depth, camera, origin=origin)[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("missing", [0.0, -1.0, float("nan"), float("inf"), -float("inf"), 0.01, 10.0])
def test_missing_depth_is_masked_and_zero_after_centring(missing):
    depth = random_depth(0, (12, 16))
    depth[3, 4] = missing
    before = depth.clone()
    points, valid = pointmap(depth, random_camera(0), origin=torch.ones(3))
    assert valid.sum() == 12 * 16 - 1 and not valid[3, 4]
    assert points.isfinite().all() and not points[:, 3, 4].any()
    assert_close(depth, before, equal_nan=True)


@given(seeds, batches)
def test_rays_are_the_pluecker_lines_through_the_points(seed, batch):
    camera, origin = random_camera(seed, batch), random_depth(seed, (*batch, 3))
    points = pointmap(random_depth(seed, (*batch, 12, 16)), camera, origin)[0]
    direction, moment = raymap(camera, origin).split(3, dim=-3)
    towards = points - (camera.position - origin)[..., None, None]
    assert_close(direction, towards / towards.norm(dim=-3, keepdim=True), atol=1e-5, rtol=0)
    assert_close(moment, torch.linalg.cross(points, direction, dim=-3), atol=1e-5, rtol=0)


def test_one_camera_serves_a_batch_and_one_depth_serves_many_cameras():
    cameras, depth = random_camera(0, (3,)), random_depth(0, (3, 12, 16))
    assert_close(pointmap(depth, cameras[1])[0][1], pointmap(depth, cameras)[0][1])
    assert_close(pointmap(depth[2], cameras)[0][2], pointmap(depth, cameras)[0][2])
    assert Camera(cameras.intrinsics[0], cameras.base_from_camera, (12, 16)).batch_shape == (3,)


@pytest.mark.parametrize(("dtype", "expected"), [(torch.float16, torch.float32), (torch.float64, torch.float64)])
def test_maps_are_float32_or_better(dtype, expected):
    camera = random_camera(0, dtype=dtype)
    assert pointmap(torch.ones(12, 16, dtype=dtype), camera)[0].dtype == raymap(camera).dtype == expected


def test_gradients_reach_depth_and_pose():
    camera, depth = random_camera(0, size=(3, 4), dtype=torch.float64), random_depth(0, (3, 4)).double()

    def maps(depth, pose):
        moved = Camera(camera.intrinsics, pose, camera.size)
        return pointmap(depth, moved)[0], raymap(moved)

    assert torch.autograd.gradcheck(maps, (depth.requires_grad_(), camera.base_from_camera.requires_grad_()))


@pytest.mark.parametrize(
    ("depth", "message"),
    [
        (torch.ones(2, 12, 16, dtype=torch.int32), "millimetres"),
        (torch.ones(2, 16, 12), "height, width"),
        (torch.ones(2, 1, 12, 16), "channel axis"),
    ],
)
def test_depth_that_would_be_misread_is_refused(depth, message):
    with pytest.raises(AnyviewError, match=message):
        pointmap(depth, random_camera(0, (2,)))
