"""A person's forearm and hand, drawn sweeping through a camera's pictures."""

import cv2
import numpy as np

from anyview.episode import keys


class PassingHand:
    """It reaches in from a random side, crosses the middle of the picture in one to two seconds, and leaves."""

    def __init__(self, rng: np.random.Generator, rate: float, latest: int) -> None:
        self._start, self._steps = rng.integers(1, latest), max(round(rate * rng.uniform(1, 2)), 3)
        angle = rng.uniform(0, 2 * np.pi)
        self._out, self._across = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
        self._colour = np.array([225, 170, 140]) * rng.uniform(0.4, 1.1)
        self._width, self._distance = rng.uniform(0.12, 0.22), rng.uniform(0.35, 0.55)

    def over(self, observation: dict, camera: str, step: int) -> dict:
        if not 0 <= (phase := (step - self._start) / self._steps) <= 1:
            return observation
        rgb = observation[keys.rgb(camera)].copy()
        size, mask = np.array(rgb.shape[1::-1]), np.zeros(rgb.shape[:2], np.uint8)
        palm = 0.5 + 1.4 * (phase - 0.5) * self._across + 0.1 * self._out
        ends, width = [np.rint(x * size).astype(int).tolist() for x in (palm, palm + self._out)], self._width * size[0]
        cv2.line(mask, *ends, 1, round(width))
        cv2.circle(mask, ends[0], round(0.75 * width), 1, -1)
        rgb[mask > 0] = self._colour
        result = observation | {keys.rgb(camera): rgb}
        if keys.depth(camera) in observation:
            result[keys.depth(camera)] = np.where(mask, np.float32(self._distance), observation[keys.depth(camera)])
        return result
