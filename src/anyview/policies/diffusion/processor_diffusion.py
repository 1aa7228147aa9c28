"""LeRobot's own processors serve as they are, since the geometry is made inside the policy."""

from lerobot.policies.diffusion.processor_diffusion import make_diffusion_pre_post_processors

make_anyview_diffusion_pre_post_processors = make_diffusion_pre_post_processors
