"""The charts and films of a report, as data URIs."""

import base64
import io
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image, ImageOps

from anyview.evaluation.intervals import wilson_interval

Cell = dict[str, Any]

COLOURS = {"rgb": "#8a8f98", "rays": "#e69f00", "pointmap": "#56b4e9", "canonical": "#009e73"}
_AZIMUTH_BINS = (-120, -97.5, -75, -60, -30, 0, 30, 60, 75, 97.5, 120)
_INCHES = (8.4, 3.3)
_LETTERS_ACROSS = 80
_FILM_SIDE, _BORDER = 192, 4
_FRAME_MILLISECONDS, _LAST_FRAME_MILLISECONDS = 200, 1500


def distinct(cells: Sequence[Cell], key: str) -> list[str]:
    return list(dict.fromkeys(cell[key] for cell in cells))


def success_chart(cells: Sequence[Cell]) -> str:
    figure, axes = _canvas()
    sets, geometries = distinct(cells, "test_cameras"), distinct(cells, "geometry")
    width = 0.8 / len(geometries)
    for i, geometry in enumerate(geometries):
        own = [cell for cell in cells if cell["geometry"] == geometry]
        x = [sets.index(cell["test_cameras"]) - 0.4 + (i + 0.5) * width for cell in own]
        rates = np.array([cell["success_rate"] for cell in own])
        errors = np.abs(np.array([cell["interval"] for cell in own]).T - rates)
        axes.bar(x, rates, 0.92 * width, yerr=errors, color=COLOURS[geometry], label=geometry, capsize=3, ecolor="#333")
    axes.set(xticks=range(len(sets)), xticklabels=sets, xlabel="Test cameras")
    return _svg(figure)


def azimuth_chart(cells: Sequence[Cell], trained_at: float) -> str:
    """Plot success against the camera's azimuth. `cells` are those in which the camera moved."""
    figure, axes = _canvas()
    axes.axvline(trained_at, color="#333", linestyle=":", linewidth=1, label="training camera")
    for i, geometry in enumerate(distinct(cells, "geometry")):
        rollouts = [rollout for cell in cells if cell["geometry"] == geometry for rollout in cell["rollouts"]]
        azimuths, successes = ([rollout[key] for rollout in rollouts] for key in ("azimuth", "success"))
        counts, edges = np.histogram(azimuths, _AZIMUTH_BINS)
        wins = np.histogram(azimuths, _AZIMUTH_BINS, weights=np.array(successes, int))[0]
        used = (counts > 0) & (np.diff(edges) > 15)  # The narrow bins are the gaps between `front` and `side`.
        rates = wins[used] / counts[used]
        bounds = np.array([wilson_interval(*pair) for pair in zip(wins[used], counts[used], strict=True)]).reshape(
            -1, 2
        )
        x = (edges[:-1] + edges[1:])[used] / 2 + 1.5 * i - 2.25
        axes.errorbar(
            x, rates, np.abs(bounds.T - rates), marker="o", color=COLOURS[geometry], label=geometry, elinewidth=0.8
        )
    axes.set(xticks=range(-120, 121, 30), xlabel="Camera azimuth in degrees (0 faces the robot)")
    return _svg(figure)


def beside_published(document: dict[str, Any]) -> list[Cell]:
    """A study's arms, each with the paper's success under "published". Those that only the paper ran come last."""
    rows = {(arm["condition"], arm["arm"]): arm | {"published": None} for arm in document["arms"]}
    for entry in document.get("published", ()):
        name = {key: entry[key] for key in ("condition", "arm")}
        rows.setdefault((entry["condition"], entry["arm"]), name)["published"] = entry["success_rate"]
    return list(rows.values())


def arms_figure(arms: Sequence[Cell]) -> Figure:
    """A bar for each arm, grouped by condition, with its interval, a dot a training seed, and the paper's figure."""
    figure, axes = _canvas()
    conditions, names = distinct(arms, "condition"), distinct(arms, "arm")
    arms = sorted(arms, key=lambda arm: conditions.index(arm["condition"]))
    places = np.array([i + 0.7 * conditions.index(arm["condition"]) for i, arm in enumerate(arms)])
    for colour, name in enumerate(names):
        own = [i for i, arm in enumerate(arms) if arm["arm"] == name and "success_rate" in arm]
        rates = np.array([arms[i]["success_rate"] for i in own])
        errors = np.abs(np.reshape([arms[i]["interval"] for i in own], (-1, 2)).T - rates)
        axes.bar(
            places[own], rates, 0.9, yerr=errors.tolist(), color=f"C{colour}", label=name, alpha=0.75, ecolor="#333"
        )
    for place, arm in zip(places, arms, strict=True):
        if arm.get("seeds", 0) > 1:
            axes.plot([place - 0.2] * arm["seeds"], arm["by_seed"], "k.", clip_on=False)
    if known := [i for i, arm in enumerate(arms) if arm["published"] is not None]:
        published = [arms[i]["published"] for i in known]
        axes.plot(places[known] + 0.2, published, "D", color="white", markeredgecolor="black", label="published")
    middles = [places[[arm["condition"] == name for arm in arms]].mean() for name in conditions]
    letters = max(_LETTERS_ACROSS // len(conditions), 1)
    labels = [textwrap.fill(name, letters, break_long_words=False, break_on_hyphens=False) for name in conditions]
    axes.set(xticks=middles, xticklabels=labels)
    return _with_legend(figure)


def loss_chart(runs: Sequence[Cell]) -> str:
    """Each arm's losses during training, averaged over its seeds."""
    figure = Figure(_INCHES, layout="constrained")
    for axes, key in zip(figure.subplots(1, 2, sharey=True), ("loss", "held_out_loss"), strict=True):
        for name in distinct(runs, "arm"):
            histories = [run["history"] for run in runs if run["arm"] == name]
            losses = np.array([[entry[key] for entry in history] for history in histories], float).mean(0)
            axes.semilogy([entry["step"] for entry in histories[0]], losses, label=name if key == "loss" else None)
        axes.set(xlabel="Step", title="Training loss" if key == "loss" else "Held-out loss")
    return _svg(figure)


def side_by_side(films: Sequence[np.ndarray], successes: Sequence[bool]) -> str:
    """One animation, so that the rollouts stay in step. A panel's border turns green or red when its episode ends."""
    frames = []
    for time in range(max(map(len, films))):
        panels = []
        for film, success in zip(films, successes, strict=True):
            image = Image.fromarray(film[min(time, len(film) - 1)]).resize((_FILM_SIDE,) * 2, Image.Resampling.NEAREST)
            border = "white" if time < len(film) - 1 else "#1a9850" if success else "#d73027"
            panels.append(np.asarray(ImageOps.expand(ImageOps.expand(image, _BORDER, border), 2, "white")))
        frames.append(Image.fromarray(np.hstack(panels)))
    buffer = io.BytesIO()
    durations = [_FRAME_MILLISECONDS] * (len(frames) - 1) + [_LAST_FRAME_MILLISECONDS]
    frames[0].save(
        buffer, "webp", save_all=True, append_images=frames[1:], duration=durations, lossless=True, quality=30
    )
    return _data_uri("image/webp", buffer)


def _canvas() -> tuple[Figure, Axes]:
    figure = Figure(_INCHES, layout="constrained")
    axes = figure.subplots()
    axes.set(ylim=(0, 1.03), ylabel="Success", axisbelow=True)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _with_legend(figure: Figure) -> Figure:
    figure.legend(loc="outside upper center", ncols=5, frameon=False, handlelength=1, columnspacing=1)
    return figure


def _svg(figure: Figure) -> str:
    return as_data_uri(_with_legend(figure), "svg")


def as_data_uri(figure: Figure, kind: Literal["svg", "jpeg"]) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"Date": None} if kind == "svg" else None)
    return _data_uri("image/svg+xml" if kind == "svg" else "image/jpeg", buffer)


def picture_uri(rgb: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "webp", quality=70, method=2)
    return _data_uri("image/webp", buffer)


def _data_uri(kind: str, buffer: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
