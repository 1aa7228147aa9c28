"""Start a robosuite environment, and reset it from a seed."""

import logging
import random
import sys
from contextlib import redirect_stdout
from copy import deepcopy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import mujoco
import numpy as np

from anyview.errors import AnyviewError, require_choice
from anyview.sim.robosuite.spec import EnvSpec

INSTALL = "Install it in an environment of its own, with the extra `robosuite`."
_HEADLESS = {"has_renderer": False, "has_offscreen_renderer": False, "use_camera_obs": False, "ignore_done": True}
_NOT_OPTIONS = ("env_lang", "lang", "camera_names", "camera_heights", "camera_widths", "camera_depths")
_MOST_RESETS = 50


def launch(recipe: EnvSpec) -> Any:
    """It draws nothing itself. robosuite and what is built on it print as they load, so that goes to stderr."""
    if find_spec("robosuite") is None:
        raise AnyviewError(f"Task robosuite:{recipe.name} needs robosuite. {INSTALL}")
    if tuple(map(int, mujoco.__version__.split(".")[:2])) >= (3, 10):
        raise AnyviewError(f"robosuite needs MuJoCo 3.9 or older, and this is {mujoco.__version__}. {INSTALL}")
    logging.getLogger("robosuite_logs").addFilter(_is_error)
    with redirect_stdout(sys.stderr), catch_warnings(action="ignore", category=SyntaxWarning):
        robosuite = import_module("robosuite")
        options = {key: deepcopy(x) for key, x in recipe.options.items() if key not in _NOT_OPTIONS}
        known = robosuite.environments.base.REGISTERED_ENVS
        if recipe.is_libero:
            options["bddl_file_name"] = _libero_task(options["bddl_file_name"])
        elif recipe.name not in known and find_spec("robocasa"):
            import_module("robocasa")
        require_choice("robosuite environment", recipe.name, known)
        options.setdefault("robots", _usual_robots(recipe.name, known[recipe.name]))
        if "controller_configs" in options and not robosuite.__version__.startswith("1.4"):
            options["controller_configs"] = _composite(options["controller_configs"], options["robots"])
        try:
            return robosuite.make(recipe.name, **(options | _HEADLESS))
        except (TypeError, KeyError, AssertionError, ValueError, OSError) as error:
            raise AnyviewError(
                f"robosuite {robosuite.__version__} cannot make {recipe.name}: {error!r}. Its options may be those of "
                "another version, or its assets may be missing."
            ) from error


def reset(env: Any, rng: np.random.Generator) -> None:
    """Newer versions draw from `env.rng`, which their samplers share. Older ones draw from the global generators."""
    before, seed = (random.getstate(), np.random.get_state()), int(rng.integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    if hasattr(env, "rng"):
        env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    try:
        for tries_left in reversed(range(_MOST_RESETS)):
            try:
                env.reset()
                return
            except import_module("robosuite.utils.errors").RandomizationError:  # LIBERO's objects may not all fit.
                if not tries_left:
                    raise
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def _usual_robots(name: str, kind: type) -> list[str]:
    return ["PandaOmron"] if kind.__module__.startswith("robocasa") else ["Panda"] * (1 + name.startswith("TwoArm"))


def _composite(config: Any, robots: str | list[str]) -> Any:
    """Files from before robosuite 1.5 describe only the arm's controller."""
    factory = import_module("robosuite.controllers.composite.composite_controller_factory")
    robot = robots if isinstance(robots, str) else robots[0]
    if not isinstance(config, dict) or robot == "PandaMobile":  # RoboCasa renames that robot, and converts.
        return config
    if config.get("control_delta") is False:
        config = config | {"input_type": "absolute", "input_ref_frame": "world"}
    return factory.refactor_composite_controller_config(config, robot, ["right"])


def _libero_task(stored: str) -> str:
    """The task file's path is one on the machine that wrote the demonstrations."""
    if find_spec("libero") is None:
        raise AnyviewError(f"{Path(stored).name} is a task of LIBERO's, which is not installed.")
    import_module("libero.libero.envs")
    folder = Path(import_module("libero.libero").get_libero_path("bddl_files"))
    places = [Path(stored), folder.joinpath(*Path(stored).parts[-2:]), *folder.glob(f"*/{Path(stored).name}")]
    if (found := next((place for place in places if place.is_file()), None)) is None:
        raise AnyviewError(f"LIBERO has no task {Path(stored).name} under {folder}.")
    return str(found)
