"""Record teleoperated episodes, with the keys and the rhythm of `lerobot-record`."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from anyview.episode.episode import Mount
from anyview.errors import require_range
from anyview.store.writer import DatasetWriter

log = logging.getLogger(__name__)

Events = MutableMapping[str, bool]
END, REDO, STOP = "exit_early", "rerecord_episode", "stop_recording"  # LeRobot's names.
_GRACE = 0.25  # Seconds in which a pause that is over at once starts no thread's work.


@dataclass(frozen=True, eq=False)
class Recorder:
    writer: DatasetWriter
    mounts: Mapping[str, Mount]
    observe: Callable[[], dict[str, np.ndarray]]
    follow: Callable[[], dict[str, np.ndarray]]
    """Sends the arm one command from the teleoperator, and returns it under its dataset key."""
    fps: float

    def record(self, task: str, episodes: int, seconds: float, prepare: Callable[[], object], events: Events) -> None:
        with tqdm(desc="Recording", initial=len(self.writer), total=episodes, disable=None) as bar:
            while len(self.writer) < episodes and not events.get(STOP):
                with self._teleoperated():
                    prepare()
                if not events.get(STOP):
                    bar.update(self._episode(task, seconds, events))

    def _episode(self, task: str, seconds: float, events: Events) -> bool:
        """Whether it was kept."""
        events.update({END: False, REDO: False})
        with self.writer.episode(self.mounts) as draft:
            for _ in ticks(seconds, self.fps):
                draft.add(self.observe() | self.follow())
                if any(events.get(name) for name in (END, REDO, STOP)):
                    break
            if kept := not events.get(REDO):
                with self._teleoperated():
                    draft.keep(task)
        events.update({END: False, REDO: False})
        return kept

    @contextmanager
    def _teleoperated(self) -> Iterator[None]:
        """The follower goes on following, on another thread."""
        over = threading.Event()

        def follow() -> None:
            due = time.perf_counter() + _GRACE
            while not over.wait(max(due - time.perf_counter(), 0)):
                due = time.perf_counter() + 1 / self.fps
                self.follow()

        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(follow)
            try:
                yield
            finally:
                over.set()
        job.result()


@contextmanager
def keyboard() -> Iterator[tuple[Events, Callable[[], None]]]:
    """The flags that the keys set, and a function that waits for the key that begins an episode."""
    from lerobot.utils.keyboard_input import apply_recording_control, create_key_listener

    events = dict.fromkeys((END, REDO, STOP), False)
    controls = {"enter": "right", "n": "right", "r": "left", "q": "esc"} | {x: x for x in ("right", "left", "esc")}

    def press(key: str) -> None:
        if key.lower() in controls:
            apply_recording_control(controls[key.lower()], events)

    def wait() -> None:
        if listener is None:
            input("Set the scene up, then press Enter. ")
            return
        tqdm.write("Set the scene up, then press Enter. Enter ends an episode early, R redoes it and Q stops.")
        while not events[END]:
            time.sleep(0.02)

    listener = create_key_listener(press, controls_help="Enter=next, r=redo, q=stop")
    try:
        yield events, wait
    finally:
        if listener is not None:
            listener.stop()


def ticks(seconds: float, fps: float) -> Iterator[None]:
    """One a control step. A step that is late is not made up for, which would jerk the arm."""
    require_range("seconds", seconds, 1 / fps, 10**6)
    steps, late = round(seconds * fps), 0
    for _ in range(steps):
        due = time.perf_counter() + 1 / fps
        yield
        late += (spare := due - time.perf_counter()) < 0
        time.sleep(max(spare, 0))
    if late > steps / 10:
        log.warning("%d of %d steps took over 1/%g s. Lower `fps`, or give a smaller `size`.", late, steps, fps)
