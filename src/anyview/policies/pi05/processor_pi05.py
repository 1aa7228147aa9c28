"""LeRobot's own processors serve as they are, since the geometry is made inside the policy."""

from lerobot.policies.pi05.processor_pi05 import make_pi05_pre_post_processors

make_anyview_pi05_pre_post_processors = make_pi05_pre_post_processors
