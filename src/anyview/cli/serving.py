"""The command that serves a policy to robots."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional

from anyview.cli.commands import FLAT, Command, Result
from anyview.runtime.settings import LiveSettings
from anyview.serving.settings import ServerSettings


@dataclass(frozen=True, kw_only=True)
class Serve(Command):
    """Serve a policy over openpi's websocket protocol, until Ctrl-C.

    Example: anyview serve runs/lift --port 8000
    """

    checkpoint: Positional[str]
    """A training run's folder, one checkpoint in it, or a model on the hub."""
    server: Annotated[ServerSettings, FLAT]
    settings: Annotated[LiveSettings, FLAT]
    rerun: Path | None = None
    """Show the cameras, their points and the arm in Rerun: `viewer` for its window, or a new .rrd file."""
    device: str | None = None
    """cpu or cuda. By default, cuda if there is one."""

    def run(self) -> Result:
        from anyview.serving.server import serve_checkpoint

        return serve_checkpoint(self.checkpoint, self.server, self.settings, self.device, self.rerun)

    def summary(self, result: Result) -> str:
        return "Answered {requests} requests on {connections} connections, {errors} with an error.".format(**result)
