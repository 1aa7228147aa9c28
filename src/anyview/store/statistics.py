"""Feature statistics, in the shapes that LeRobot's normalisers expect."""

import numpy as np

Statistics = dict[str, np.ndarray]
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_PIXEL_SAMPLE = 4096


def describe(values: np.ndarray) -> Statistics:
    """Statistics of each entry of the last axis. A matrix has them by column, as in LeRobot, whose tools need that."""
    frames, values = len(values), values.astype(np.float64).reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
    values[np.isnan(values)] = 0  # A pose that is not known.
    quantiles = np.quantile(values, list(_QUANTILES.values()), axis=0)
    return {
        "min": values.min(0),
        "max": values.max(0),
        "mean": values.mean(0),
        "std": values.std(0),
        "count": np.array([frames]),
        **dict(zip(_QUANTILES, quantiles, strict=True)),
    }


def describe_images(images: np.ndarray) -> Statistics:
    """Per-channel statistics of a sample of pixels: colour (t h w 3) scaled to [0, 1], or depth (t h w) as it is."""
    pixels = images.reshape(-1, 3 if images.ndim == 4 else 1)
    sample = pixels[np.random.default_rng(0).integers(len(pixels), size=_PIXEL_SAMPLE)]
    statistics = describe(sample / 255 if images.ndim == 4 else sample)
    return {name: values[:, None, None] for name, values in statistics.items()} | {"count": np.array([len(images)])}


def merge(a: Statistics, b: Statistics) -> Statistics:
    """The statistics of both. Quantiles are averaged, as LeRobot's are."""
    share = (b["count"] / (a["count"] + b["count"])).item()
    mixed = {name: (1 - share) * a[name] + share * b[name] for name in ("mean", *_QUANTILES)}
    variance = (1 - share) * a["std"] ** 2 + share * b["std"] ** 2 + share * (1 - share) * (a["mean"] - b["mean"]) ** 2
    return mixed | {
        "min": np.minimum(a["min"], b["min"]),
        "max": np.maximum(a["max"], b["max"]),
        "std": np.sqrt(variance),
        "count": a["count"] + b["count"],
    }
