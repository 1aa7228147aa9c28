"""LeRobot's processors, less the encoding of images, which the policy does after its joint crop."""

import shutil
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lerobot.policies.groot.processor_groot import (
    GrootN17PackInputsStep,
    GrootN17VLMEncodeStep,
    make_groot_pre_post_processors,
    make_groot_pre_post_processors_from_pretrained,
)
from lerobot.processor import (
    ObservationProcessorStep,
    PolicyProcessorPipeline,
    ProcessorStepRegistry,
)

from anyview.episode import keys
from anyview.files import read_json, write_json
from anyview.policies.groot.configuration_groot import AnyviewGrootConfig
from anyview.policies.weights import find_file

ASIDE = "observation.aside."
_STEP = "anyview_set_images_aside"


@ProcessorStepRegistry.register(_STEP)
class SetImagesAside(ObservationProcessorStep):
    """GR00T's packing step would take depth for a camera, and turn the colour into bytes."""

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        return {ASIDE * key.startswith(keys.rgb("")) + key: value for key, value in observation.items()}

    def transform_features(self, features: Any) -> Any:
        return features


def make_anyview_groot_pre_post_processors(
    config: AnyviewGrootConfig, dataset_stats: dict[str, Any] | None = None, dataset_meta: Any = None
) -> tuple[PolicyProcessorPipeline, PolicyProcessorPipeline]:
    before, after = make_groot_pre_post_processors(config, dataset_stats, dataset_meta)
    steps = [step for step in before.steps if not isinstance(step, GrootN17VLMEncodeStep)]
    steps.insert([type(step) for step in steps].index(GrootN17PackInputsStep), SetImagesAside())
    before.steps = steps
    return before, after


def make_anyview_groot_pre_post_processors_from_pretrained(
    pretrained_path: str | Path, revision: str | None, **options: Any
) -> tuple[PolicyProcessorPipeline, PolicyProcessorPipeline]:
    """Load the saved processors. Some checkpoints name our step by its class, which LeRobot does not import."""
    with TemporaryDirectory() as folder:
        for name in (options["preprocessor_config_filename"], options["postprocessor_config_filename"]):
            pipeline = read_json(find_file(pretrained_path, name, revision))
            for step in pipeline["steps"]:
                if step.get("class") == f"{__name__}.{SetImagesAside.__name__}":
                    step["registry_name"] = _STEP
                if "state_file" in step:
                    shutil.copy(find_file(pretrained_path, step["state_file"], revision), folder)
            write_json(Path(folder, name), pipeline)
        return make_groot_pre_post_processors_from_pretrained(pretrained_path=folder, **options)


def image_steps(config: AnyviewGrootConfig) -> tuple[GrootN17PackInputsStep, GrootN17VLMEncodeStep]:
    """The steps with which stock GR00T orders, crops and encodes its images. The crop is the central one."""
    unused = {key: {"min": [0.0], "max": [1.0]} for key in (keys.STATE, keys.ACTION)}
    plain = copy(config)
    plain.use_relative_actions = False  # Those need a dataset, and do not bear on images.
    steps = {type(step): step for step in make_groot_pre_post_processors(plain, unused)[0].steps}
    return steps[GrootN17PackInputsStep], steps[GrootN17VLMEncodeStep]
