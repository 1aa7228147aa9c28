"""What the demo and the studies are told. Nothing heavy is imported here, so the command line can read it at once."""

from dataclasses import dataclass, replace

from anyview.errors import AnyviewError, require_range
from anyview.policies import Size


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    demonstrations: int = 150
    """Episodes to train on."""
    steps: int = 1500
    """Training steps for each geometry."""
    episodes: int = 30
    """Test episodes for each geometry and camera set."""
    seed: int = 0
    """Seeds the demonstrations, the training and the tests."""

    def __post_init__(self) -> None:
        require_range("--demonstrations", self.demonstrations, 1)


@dataclass(frozen=True, kw_only=True)
class StudySettings:
    """Whatever is left out is the study's own choice."""

    size: Size | None = None
    """`small` runs on a CPU, and `full` is the published scale."""
    demonstrations: int | None = None
    """Episodes to train on."""
    steps: int | None = None
    """Training steps for each cell."""
    episodes: int | None = None
    """Test episodes for each cell."""
    seeds: int | None = None
    """Training seeds for each arm. In most studies, those after the first go only to the arms that need them."""
    dataset: str | None = None
    """For a study of losses, a dataset in place of simulated demonstrations. For RoboCasa, the folder of its files."""

    def __post_init__(self) -> None:
        for name in ("demonstrations", "steps", "episodes", "seeds"):
            if (value := getattr(self, name)) is not None:
                require_range(f"--{name}", value, 1, 100 if name == "seeds" else 10**7)

    def refuse_dataset(self) -> None:
        if self.dataset is not None:
            raise AnyviewError("At this size, the study records its own demonstrations. Leave --dataset out.")

    def over(self, defaults: StudySettings) -> StudySettings:
        return replace(defaults, **{name: value for name, value in vars(self).items() if value is not None})
