"""LeRobot imports this package by its distribution's name, which makes anyview's policies known to it."""

import anyview.policies.hosts  # noqa: F401
