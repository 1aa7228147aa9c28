import numpy as np
from hypothesis import given
from numpy.testing import assert_allclose
from support import seeds

from anyview.geometry.placement import centred_intrinsics, pixel_rays
from anyview.geometry.raster import rasterise

SIZE = 18, 24


@given(seeds)
def test_each_pixel_has_the_nearest_triangle_that_its_ray_meets_even_one_that_reaches_behind(seed):
    corners = np.random.default_rng(seed).uniform((-1, -1, -0.5), (1, 1, 1.5), (12, 3, 3))
    intrinsics = centred_intrinsics(1.2, SIZE)
    depth, _ = rasterise(corners.reshape(-1, 3) @ intrinsics.T, np.arange(36).reshape(-1, 3), SIZE)

    weights = np.linalg.solve(corners.mT, pixel_rays(intrinsics, SIZE).T)  # Of the corners, which sum to 1 / z.
    nearness = np.where((weights >= 0).all(1), weights.sum(1), 0).max(0)
    assert_allclose(depth.ravel(), np.divide(1, nearness, out=0 * nearness, where=nearness > 0), rtol=1e-4)
