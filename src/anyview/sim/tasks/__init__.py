"""The benchmark's tasks. Their resets and tests of success are those of the Plücker-ray paper."""

from anyview.errors import require_choice
from anyview.sim.tasks.can import Can
from anyview.sim.tasks.lift import Lift
from anyview.sim.tasks.push import Push
from anyview.sim.tasks.roll_ball import RollBall
from anyview.sim.tasks.square import Square
from anyview.sim.tasks.task import Task
from anyview.sim.tasks.upright import LiftUpright

TASKS: dict[str, Task] = {
    "lift": Lift(),
    "can": Can(),
    "square": Square(),
    "push": Push(),
    "lift-upright": LiftUpright(),
    "roll-ball": RollBall(),
}


def find_task(name: str) -> Task:
    require_choice("task", name.lower(), TASKS)
    return TASKS[name.lower()]
