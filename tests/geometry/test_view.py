import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import random_camera, random_depth, seeds
from torch.testing import assert_close

from anyview import AnyviewError, View, raymap


def labelled_view(seed, size=(12, 16)):
    """Each pixel's colour is its own (u, v), so that any result says where its pixels came from."""
    v, u = torch.meshgrid(*(torch.arange(float(n)) for n in size), indexing="ij")
    rgb = torch.stack([u, v, u]).expand(2, -1, -1, -1)
    return View(rgb, random_depth(seed, (2, *size)), random_camera(seed, (2,), size))


def source_pixels(before, after):
    """Where the points of `after` lie in `before`'s image, (b 2 h w)."""
    return before.camera.project(after.pointmap()[0].flatten(2).mT)[0].mT.unflatten(2, after.size)


@given(seeds, st.integers(0, 5), st.integers(0, 7))
def test_a_crop_keeps_every_point_in_place(seed, top, left):
    view = labelled_view(seed)
    cropped = view.crop(top, left, 7, 9)
    assert_close(cropped.pointmap()[0], view.pointmap()[0][..., top : top + 7, left : left + 9], atol=1e-5, rtol=0)
    assert_close(source_pixels(view, cropped), cropped.rgb[:, :2], atol=1e-3, rtol=0)


@given(seeds)
def test_a_mirror_flips_the_maps_and_leaves_the_world_alone(seed):
    view = labelled_view(seed)
    mirrored = view.mirror()
    assert (mirrored.camera.intrinsics[:, 0, 0] < 0).all()
    assert_close(mirrored.pointmap()[0], view.pointmap()[0].flip(-1), atol=1e-5, rtol=0)
    assert_close(raymap(mirrored.camera), raymap(view.camera).flip(-1), atol=1e-5, rtol=0)
    assert_close(source_pixels(view, mirrored), mirrored.rgb[:, :2], atol=1e-3, rtol=0)


@given(seeds, st.sampled_from([(6, 8), (4, 4), (24, 32), (12, 8)]))
def test_a_resize_keeps_colour_on_its_ray_and_invents_no_depth(seed, size):
    view = labelled_view(seed)
    resized = view.resize(size)
    inner = (..., slice(1, -1), slice(1, -1))
    assert_close(source_pixels(view, resized)[inner], resized.rgb[:, :2][inner], atol=1e-3, rtol=0)
    assert torch.isin(resized.depth, view.depth).all()


def test_a_resize_by_three_takes_the_middle_pixel():
    view = labelled_view(0, (12, 18))
    assert_close(view.resize((4, 6)).pointmap()[0], view.pointmap()[0][..., 1::3, 1::3], atol=1e-5, rtol=0)


@given(seeds)
def test_a_random_zoom_moves_colour_depth_and_rays_as_one(seed):
    view = labelled_view(seed)
    torch.manual_seed(seed)
    zoomed = view.random_zoom(0.5)
    u, v = zoomed.rgb[:, 0].long(), zoomed.rgb[:, 1].long()
    assert torch.equal(zoomed.depth, view.depth[torch.arange(2)[:, None, None], v, u])
    assert (source_pixels(view, zoomed) - zoomed.rgb[:, :2]).abs().max() <= 0.501
    gain = zoomed.camera.intrinsics[:, 0, 0] / view.camera.intrinsics[:, 0, 0]
    assert gain[0] != gain[1] and ((gain >= 1) & (gain <= 2)).all()


def test_parts_that_disagree_are_refused():
    view = labelled_view(0)
    with pytest.raises(AnyviewError, match="resize"):
        View(view.rgb, None, view.camera.resize((6, 8)))
    with pytest.raises(AnyviewError, match="Depth has shape"):
        View(view.rgb, view.depth[:, None], view.camera)
    with pytest.raises(AnyviewError, match="leaves the image"):
        view.crop(8, 0, 8, 8)
