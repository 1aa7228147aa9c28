"""What the owner of a plain camera prints, and the lens from photos of it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from anyview.calibration.markers import BOARD, DICTIONARY, MARKER, SQUARES, lens_from_board
from anyview.cameras.formats.entry import CAMERAS_VERSION
from anyview.errors import AnyviewError
from anyview.files import replacing, require_new, write_json

_DOTS_A_MILLIMETRE = 10
_PAGE = (200, 270)  # Millimetres, which fit both A4 and Letter.
_SQUARE, _MARKER_SIDE = 24, 70
_PHOTOS = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def print_board(out: str | Path, overwrite: bool = False) -> dict[str, Any]:
    """A PDF with the board on one page and the marker on another."""
    require_new(Path(out), ".pdf", overwrite)
    board = BOARD.generateImage(tuple(_SQUARE * _DOTS_A_MILLIMETRE * count for count in SQUARES))
    marker = DICTIONARY.generateImageMarker(MARKER, _MARKER_SIDE * _DOTS_A_MILLIMETRE)
    words = f"For anyview calibrate --marker. The black square is {_MARKER_SIDE} mm wide. Keep a white edge around it."
    first, second = _page(board, "For anyview lens. Glue it to something flat."), _page(marker, words)
    with replacing(Path(out)) as draft:
        first.save(draft, "pdf", save_all=True, append_images=[second], resolution=25.4 * _DOTS_A_MILLIMETRE)
    return {"file": str(out), "marker": _MARKER_SIDE / 1000}


def measure_lens(photos: Sequence[Path], out: str | Path, overwrite: bool = False) -> dict[str, Any]:
    """Measure a lens from photos of the printed board.

    `photos` are images of the board, or folders of them. `out` gets a file for `--calibration`, if it is trusted.
    """
    require_new(Path(out), ".json", overwrite)
    estimate = lens_from_board(_read(photos))
    if estimate.reason is not None:
        raise AnyviewError(f"The lens is not trusted, so nothing is written. {estimate.reason}")
    evidence = {
        "views": estimate.views,
        "residual_pixels": estimate.residual,
        "uncertainty_pixels": estimate.uncertainty,
    }
    document = {
        "format_version": CAMERAS_VERSION,
        "cameras": [{"name": "camera", **estimate.lens.describe(), "trusted": True, **evidence}],
    }
    write_json(Path(out), document)
    return document


def _read(photos: Sequence[Path]) -> Iterator[np.ndarray]:
    for path in photos:
        for file in sorted(x for x in path.iterdir() if x.suffix.lower() in _PHOTOS) if path.is_dir() else [path]:
            # A photo's orientation tag would turn some views and not others.
            flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
            if (
                not (content := file.read_bytes())
                or (image := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is None
            ):
                raise AnyviewError(f"{file} is not an image.")
            yield image


def _page(pattern: np.ndarray, words: str) -> Image.Image:
    width, height = (side * _DOTS_A_MILLIMETRE for side in _PAGE)
    page = Image.new("L", (width, height), 255)
    page.paste(Image.fromarray(pattern), ((width - pattern.shape[1]) // 2, (height - pattern.shape[0]) // 2))
    ImageDraw.Draw(page).text((width // 2, height - 70), words, 0, ImageFont.load_default(32), "mm")
    return page.convert("1", dither=Image.Dither.NONE)
