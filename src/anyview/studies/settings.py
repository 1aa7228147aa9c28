"""What the demo is told. Nothing heavy is imported here, so the command line can read it at once."""

from dataclasses import dataclass

from anyview.errors import require_range


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    demonstrations: int = 200
    """Episodes to train on."""
    steps: int = 2000
    """Training steps for each geometry."""
    episodes: int = 100
    """Test episodes for each geometry and camera set."""
    seed: int = 0
    """Seeds the demonstrations, the training and the tests."""

    def __post_init__(self) -> None:
        require_range("--demonstrations", self.demonstrations, 1)
