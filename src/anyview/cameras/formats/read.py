"""Read a calibration file of any format that we know, which is told by what it holds."""

import configparser
import re
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import charset_normalizer
import numpy as np
import yaml

from anyview.cameras.formats.documents import read_document
from anyview.cameras.formats.entry import FileEntry
from anyview.cameras.formats.frames import PUBLISHER, read_python_launch, read_xml_launch
from anyview.cameras.formats.matrices import pose_entry
from anyview.cameras.formats.numbers import as_lens, number, pinhole
from anyview.errors import AnyviewError

_MOST_BYTES = 2**20
_MOST_VALUES = 2**20  # With every alias written out. No file of that size has more without them.
_FORMATS = "ROS camera_info, OpenCV, Kalibr, RealSense, Open3D, ZED, easy_handeye, MoveIt, DROID or a plain matrix"
_ZED_SIZES = {"2K": (1242, 2208), "FHD": (1080, 1920), "HD": (720, 1280), "VGA": (376, 672)}
_ZED_SIZES |= {"FHD1200": (1200, 1920), "SVGA": (600, 960)}


def read_calibration(path: Path) -> list[FileEntry]:
    if path.stat().st_size > _MOST_BYTES:
        raise AnyviewError(f"{path} is over {_MOST_BYTES // 2**20} MiB, which is too large for a calibration file.")
    try:
        entries = [_matrix(np.load(path, "r", allow_pickle=False))] if path.suffix == ".npy" else _read_text(path)
    except KeyError as error:
        raise AnyviewError(f"Cannot read {path}: it lacks {error}.") from error
    except (ValueError, SyntaxError, EOFError, RecursionError, yaml.YAMLError, configparser.Error) as error:
        raise AnyviewError(f"Cannot read {path}: {error}") from error
    except (TypeError, AttributeError) as error:
        raise AnyviewError(f"Cannot read {path}: a part has the wrong form ({error}). Check its indents.") from error
    if not entries:
        raise AnyviewError(f"{path} holds no camera in a format that anyview reads: {_FORMATS}.")
    return entries


def _read_text(path: Path) -> list[FileEntry]:
    best = charset_normalizer.from_bytes(
        path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    text = "\n".join(str(best or "").replace("\xa0", " ").expandtabs(4).splitlines())
    if not text.strip():
        raise AnyviewError("It is empty, or it is not text.")
    if text.lstrip().startswith("<"):
        root = ElementTree.fromstring(text.lstrip())
        return read_xml_launch(root) if root.tag == "launch" else read_document(_as_document(root))
    if PUBLISHER in text:
        return read_python_launch(text)
    if re.search(r"^\s*\[(LEFT|RIGHT)_CAM_", text, re.MULTILINE | re.IGNORECASE):
        return _zed(text)
    if ":" in re.sub("#.*", "", text):
        # OpenCV's first line and JSON's comments are not YAML. ROS ends a message with a line that starts another.
        text = re.sub(r"%YAML.*\n(---)?|(?m:^\s*//.*)", "", text)
        return read_document(next(yaml.load_all(text, _TextLoader), None))
    return [_matrix(_rows(text))]


class _TextLoader(yaml.BaseLoader):
    """Builds only text, lists and dicts, whatever the tags say. JSON is YAML too."""

    def construct_document(self, node: yaml.Node) -> Any:
        @cache
        def size(node: yaml.Node) -> int:
            if isinstance(node, yaml.ScalarNode):
                return max(len(node.value) // 2, 1)
            return 1 + sum(map(size, chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value))

        if size(node) > _MOST_VALUES:
            raise AnyviewError(f"Its aliases stand for over {_MOST_VALUES:,} values, which no calibration has.")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            names = [key.value for key, _ in node.value]
            raise AnyviewError(f"It has {max(mapping, key=names.count)!r} twice. Keep one.")
        return mapping


def _as_document(element: ElementTree.Element) -> Any:
    return {child.tag: _as_document(child) for child in element} if len(element) else (element.text or "").strip()


def _zed(text: str) -> list[FileEntry]:
    file = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    file.read_file(line.strip() for line in text.splitlines())
    entries = []
    for name in file.sections():
        if match := re.fullmatch(r"(?:LEFT|RIGHT)_CAM_(\w+)", name.upper()):
            matrix = pinhole(*(number(file[name][key], key) for key in ("fx", "fy", "cx", "cy")))
            distortion = np.array([number(file[name].get(key, "0"), key) for key in ("k1", "k2", "p1", "p2", "k3")])
            lens = as_lens(name, matrix, _ZED_SIZES.get(match[1]), distortion, "plumb_bob")
            entries.append(
                FileEntry(name, lens, notes=["This is for raw images. The ZED SDK's are rectified already."])
            )
    return entries


def _rows(text: str) -> np.ndarray:
    """Numbers in rows, with anything between them that people and programs put there."""
    rows: list[list[float]] = []
    for line in re.sub(r"#.*|(\w+\s*=\s*)?(np\.)?array\(|,\s*dtype=[\w.]+", "", text).replace("]", "\n").splitlines():
        cells = re.findall(r"[^\s;\[()\"]+", line)
        if not all(re.fullmatch(r"[^,.]+(,\d[^,.]*)?", cell) for cell in cells) or len(cells) < 3:
            cells = re.findall(r"[^,]+", ",".join(cells))
        if cells:
            rows.append([number(cell.replace(",", "."), f"row {len(rows) + 1}") for cell in cells])
    if len({len(row) for row in rows}) != 1:
        raise AnyviewError(f"It is not {_FORMATS}: its rows have {[len(row) for row in rows[:8]]} numbers.")
    return np.array(rows)


def _matrix(matrix: np.ndarray) -> FileEntry:
    if matrix.shape not in ((3, 3), (3, 4), (4, 4)) or matrix.dtype.kind not in "fiu":
        raise AnyviewError(f"It holds {matrix.dtype} of shape {matrix.shape}, not 3×3 intrinsics or a 3×4 or 4×4 pose.")
    matrix = np.array(matrix, float)
    if matrix.shape == (3, 3):
        return FileEntry("camera", as_lens("camera", matrix))
    return pose_entry("camera", matrix)
