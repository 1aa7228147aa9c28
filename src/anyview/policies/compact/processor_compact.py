"""The compact policy's processors: LeRobot's usual ones, since the geometry is made inside the policy."""

from typing import Any

from lerobot.processor import PolicyProcessorPipeline, make_default_pre_post_processors

from anyview.episode import keys
from anyview.policies.compact.configuration_compact import CompactConfig

_CONSTANT = 1e-6


def make_anyview_compact_pre_post_processors(
    config: CompactConfig, dataset_stats: dict[str, dict[str, Any]] | None = None
) -> tuple[PolicyProcessorPipeline, PolicyProcessorPipeline]:
    stats = dict(dataset_stats or {})
    if (state := stats.get(keys.STATE)) is not None:
        # Dividing by the spread of an entry that never varied in training would blow up its first flicker.
        stats[keys.STATE] = state | {"std": state["std"] + (state["std"] < _CONSTANT)}
    return make_default_pre_post_processors(config, stats)
