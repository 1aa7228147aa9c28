"""The scene that a demonstration stores as MJCF, whose meshes and textures are files on the machine that wrote it."""

from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import mujoco

from anyview.errors import AnyviewError
from anyview.sim.robosuite.launch import INSTALL
from anyview.sim.robosuite.scene import Scene

_PLACE = {"name", "class", "pos", "quat", "euler", "axisangle", "xyaxes", "zaxis"}
_KEPT = {
    "compiler": {"angle", "eulerseq"},
    "visual": set(),
    "map": {"znear", "zfar"},
    "statistic": {"extent"},
    "default": {"class"},
    "worldbody": set(),
    "body": _PLACE - {"class"} | {"childclass"},
    "frame": _PLACE - {"class"} | {"childclass"},
    "freejoint": {"name"},
    "joint": {"name", "class", "type", "pos", "axis", "ref", "range"},
    "site": _PLACE,
    "camera": _PLACE | {"fovy", "mode", "target"},
    "geom": _PLACE | {"type", "size", "fromto", "group", "rgba"},
}
_ASSETS = {"robosuite": "models/assets", "robocasa": "models/assets", "libero": "libero/assets"}
_LIBERO_DOWNLOADS = Path("~/.cache/libero/assets")


class MissingAssets(AnyviewError):
    pass


def bare_scene(xml: str) -> Scene:
    """Joints, cameras and primitive shapes. It needs no other file, and loads whichever MuJoCo wrote it."""
    root = ElementTree.fromstring(xml)
    for parent in root.iter():
        parent[:] = [x for x in parent if x.tag in _KEPT and not {"mesh", "hfield"} & x.attrib.keys()]
        for element in parent:
            element.attrib = {key: value for key, value in element.attrib.items() if key in _KEPT[element.tag]}
    root.insert(0, ElementTree.Element("compiler", boundmass="1", boundinertia="1"))
    return _compile(root)


def whole_scene(xml: str) -> Scene:
    """With the meshes and textures of the robosuite, RoboCasa or LIBERO that is installed here."""
    root = ElementTree.fromstring(xml)
    for element in root.iterfind("asset/*[@file]"):
        element.set("file", str(_find(element.attrib["file"])))
    for option in root.iterfind("option"):
        option.attrib.pop("collision", None)  # MuJoCo 2 had it.
    return _compile(root)


def _compile(root: ElementTree.Element) -> Scene:
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))
    return Scene(model, mujoco.MjData(model))


def _find(stored: str) -> Path:
    path = PurePosixPath(stored.replace("\\", "/"))
    tail = str(path).rpartition("/assets/")[2]
    tails = [tail, tail.replace("mounts/", "bases/")]  # robosuite 1.5 renamed that folder.
    packages = sorted(_ASSETS, key=lambda name: name not in path.parts[-10:])
    homes = [(name, spec.submodule_search_locations) for name in packages if (spec := find_spec(name))]
    folders = [Path(home, _ASSETS[name]) for name, places in homes for home in places or ()]
    places = [folder / x for folder in [*folders, _LIBERO_DOWNLOADS.expanduser()] for x in tails]
    if (found := next((x for x in [*places, Path(stored)] if x.is_file()), None)) is None:
        raise MissingAssets(
            f"The scene needs {tail}, which is not among the assets of a robosuite, RoboCasa or LIBERO that is "
            f"installed here. Install the one that made the file, with its assets. For robosuite: {INSTALL}"
        )
    return found
