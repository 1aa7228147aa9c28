"""The command line. It parses arguments and calls the library."""

import json
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace

import tyro

from anyview.cli.calibration import Board, Calibrate, Camera, Check, Lens
from anyview.cli.commands import Command, Demo, Study, Train
from anyview.cli.importing import Import
from anyview.cli.robot import LEROBOT_PREFIX, Align, Realsense, Run, WithRobot
from anyview.cli.serving import Serve
from anyview.cli.show import Show
from anyview.cli.simulation import Eval, Record
from anyview.errors import AnyviewError
from anyview.workers import keep_freed_memory

COMMANDS: dict[str, Callable[..., Command]] = {
    command.__name__.lower(): command
    for command in (
        Demo,
        Record,
        Import,
        Show,
        Train,
        Eval,
        Serve,
        Run,
        Align,
        Study,
        Camera,
        Check,
        Calibrate,
        Board,
        Lens,
        Realsense,
    )
}
_ABOUT = "Keep robot policies working when the camera moves.\n\nExample: anyview demo"


def main(arguments: Sequence[str] | None = None) -> int:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("anyview").setLevel(logging.INFO)
    warnings.filterwarnings("ignore", category=FutureWarning, module="peft")  # About the versions that LeRobot pins.
    keep_freed_memory()
    try:
        command = _parse(sys.argv[1:] if arguments is None else arguments)
        with redirect_stdout(sys.stderr), command.place():  # Libraries print too.
            result = command.run()
    except (AnyviewError, ImportError, OSError) as error:
        print(f"anyview: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("anyview: stopped.", file=sys.stderr)
        return 130
    try:
        print(json.dumps(result, indent=1) if command.json else command.summary(result), flush=True)
    except OSError as error:  # Python would flush again as it exits, so what is left goes nowhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"anyview: cannot write the result: {error}", file=sys.stderr)
            return 1
    return command.exit_code(result)


def _parse(arguments: Sequence[str]) -> Command:
    """LeRobot's own options are kept apart, as --name=value, for the commands that take them."""
    own, lerobots, rest = list[str](), list[str](), iter(arguments)
    for word in rest:
        if word.startswith(LEROBOT_PREFIX) and own[:1] in (["run"], ["align"]):
            lerobots.append(word if "=" in word else f"{word}={next(rest, '')}")
        else:
            own.append(word)
    command = tyro.extras.subcommand_cli_from_dict(COMMANDS, prog="anyview", description=_ABOUT, args=own)
    return replace(command, robot_options=tuple(lerobots)) if isinstance(command, WithRobot) else command
