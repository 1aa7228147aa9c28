"""The command line. It parses arguments and calls the library."""

import json
import logging
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout

import tyro

from anyview.cli.commands import COMMANDS
from anyview.errors import AnyviewError

_ABOUT = "Keep robot policies working when the camera moves.\n\nExample: anyview demo"


def main(arguments: Sequence[str] | None = None) -> int:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("anyview").setLevel(logging.INFO)
    warnings.filterwarnings("ignore", category=FutureWarning, module="peft")  # About the versions that LeRobot pins.
    try:
        command = tyro.extras.subcommand_cli_from_dict(COMMANDS, prog="anyview", description=_ABOUT, args=arguments)
        with redirect_stdout(sys.stderr):  # Libraries print too.
            result = command.run()
    except (AnyviewError, ImportError, OSError) as error:
        print(f"anyview: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("anyview: stopped.", file=sys.stderr)
        return 130
    print(json.dumps(result, indent=1) if command.json else command.summary(result))
    return 0
