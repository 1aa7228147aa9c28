"""LeRobot's own processors serve as they are, since the geometry is made inside the policy."""

from lerobot.policies.act.processor_act import make_act_pre_post_processors

make_anyview_act_pre_post_processors = make_act_pre_post_processors
