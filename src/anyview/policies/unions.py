"""Let draccus, which reads all of LeRobot's configurations, take fields such as `str | None` on Python 3.14.

It hands argparse each field's type, and argparse refuses a union, which is no longer callable. draccus reads every
argument as text anyway. `lerobot-train` imports anyview before it parses, so this mends that command too.
"""

from typing import Any

from draccus.wrappers.field_wrapper import FieldWrapper

_options = FieldWrapper.get_arg_options


def accept_unions() -> None:
    def get_arg_options(self: FieldWrapper) -> dict[str, Any]:
        options = _options(self)
        return options if callable(options.get("type", str)) else options | {"type": str}

    FieldWrapper.get_arg_options = get_arg_options  # type: ignore[method-assign]
