import numpy as np

from anyview.calibration.check.faults import Clip
from anyview.calibration.check.pictures import picture_faults
from anyview.cameras.depth_edges import edge_agreement


def test_a_floor_seen_at_a_slant_has_no_edges_and_a_box_on_it_has():
    depth = np.tile(0.1 * 1.06 ** np.arange(48.0)[::-1, None], (4, 1, 64)).astype(np.float32)
    rgb = np.zeros((*depth.shape, 3), np.uint8)
    depth[:, 10:30, 20:40], rgb[:, 10:30, 20:40] = 0.15, 255
    assert edge_agreement(rgb, depth) == 1


def test_a_close_camera_in_whole_millimetres_has_not_been_through_8_bits():
    def kinds(depth):
        depth = np.tile(depth, (4, 32, 1)).astype(np.float32)
        return [
            kind for kind, _ in picture_faults(Clip(np.zeros((*depth.shape, 3), np.uint8), depth, None, None, None))
        ]

    assert kinds(np.arange(100, 200) / 1000) == []
    assert kinds(np.arange(100, 200) * 2 / 255) == ["depth_lossy"]
