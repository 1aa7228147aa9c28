"""Notice depth that is in another unit than the policy learned from."""

import numpy as np

from anyview.calibration.glance import near_depth, sampled_depth
from anyview.episode import keys
from anyview.episode.observation import gripper_positions
from anyview.runtime.chunks import UnsafeError
from anyview.runtime.safety.outlook import Outlook
from anyview.runtime.safety.watch import Observation

_FROM_HAND, _FROM_TRAINING = 2.2, 3.0  # By what factor the nearest things may be further or nearer than expected.


def require_plausible_depth(name: str, observation: Observation, outlook: Outlook, stands: bool) -> None:
    """The nearest things that a standing camera sees are about as far as the hand. Otherwise training tells."""
    sample = sampled_depth(observation[keys.depth(name)])
    near, pose, hands = near_depth(sample), observation.get(keys.extrinsics(name)), gripper_positions(observation)
    if stands and pose is not None and hands is not None:
        distance = float(np.linalg.norm(pose[:3, 3] - hands, axis=1).min())
        least, most = distance / _FROM_HAND, _FROM_HAND * max(distance, (outlook.depth or (0.5, 0))[0])
    elif outlook.depth is not None:
        least, most = outlook.depth[0] / _FROM_TRAINING, _FROM_TRAINING * outlook.depth[1]
    else:
        return
    far = float(np.quantile(sample[sample > 0], 0.8)) if near else least
    if near > most or far < least:
        raise UnsafeError(
            f"Camera {name!r} puts {'the nearest things' if near > most else 'most things within'} "
            f"{near if near > most else far:.2f} m away, which does not fit the arm or the training data. "
            "Check the unit of its depth."
        )
