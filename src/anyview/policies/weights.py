"""Find and load weights. Weights that do not fit are an error, never a random model."""

from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from anyview.errors import AnyviewError
from anyview.files import require_no_slip

WEIGHTS = "model.safetensors"
CONFIG = "config.json"


def find_file(source: str | Path, name: str, revision: str | None = None) -> Path:
    """A checkpoint's file, given its folder, the training run that holds it, or its name on the Hugging Face hub."""
    if Path(source).exists():
        for inside in (".", "pretrained_model", "checkpoints/last/pretrained_model"):
            if (Path(source) / inside / name).is_file():
                return (Path(source) / inside).resolve() / name
        raise AnyviewError(f"There is no checkpoint in {source}: it lacks {name}.")
    if isinstance(source, Path) or source.count("/") != 1 or source.startswith(("/", ".")):
        raise AnyviewError(f"There is no checkpoint at {source}. Name a training run's folder, or a model on the hub.")
    require_no_slip(Path(source), [CONFIG, "checkpoints", "pretrained_model"])
    try:
        return Path(hf_hub_download(str(source), name, revision=revision))
    except (OSError, ValueError, EntryNotFoundError) as error:
        reason = str(error).strip().splitlines()[0]
        raise AnyviewError(f"There is no folder {source}, and the hub does not give its {name}: {reason}") from error


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise AnyviewError(f"Cannot load the weights in {path}: {error}") from error


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Every weight must be there and have its shape. Of tied weights, one is enough."""
    own = model.state_dict()
    given = {own[key].data_ptr() for key in weights if key in own}
    faults = [f"{key} is missing" for key, value in own.items() if key not in weights and value.data_ptr() not in given]
    for key, value in weights.items():
        if key not in own:
            faults.append(f"{key} has no place in the model")
        elif value.shape != own[key].shape:
            faults.append(f"{key} has shape {tuple(value.shape)}, not {tuple(own[key].shape)}")
    if faults:
        listed = "; ".join(faults[:3]) + (f"; and {len(faults) - 3} more" if len(faults) > 3 else "")
        raise AnyviewError(
            f"Cannot load the weights in {source}: {listed}. "
            "They are for another model, or for other cameras or another size of state or action."
        )
    model.load_state_dict(weights, strict=False)
