"""LeRobot's own processors serve as they are, since the geometry is made inside the policy."""

from lerobot.policies.smolvla.processor_smolvla import make_smolvla_pre_post_processors

make_anyview_smolvla_pre_post_processors = make_smolvla_pre_post_processors
