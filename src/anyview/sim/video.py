"""What a cheap camera does to colour: sensor noise, then video compression."""

import io
import weakref
from functools import lru_cache
from typing import cast

import av
import cv2
import numpy as np

from anyview.errors import AnyviewError

CODEC, PIXEL_FORMAT = "h264", "yuv420p"
# x264's usual quality. With no look-ahead, each frame comes out as soon as it goes in.
_OPTIONS = {"crf": "23", "g": "10", "preset": "veryfast", "tune": "zerolatency", "threads": "1"}
# Read noise and shot noise, in grey levels: σ runs from 2 in black to 4 in white.
_NOISE_OF_LEVEL = np.sqrt(np.linspace(2.0**2, 4.0**2, 256, dtype=np.float32))
_SPARE_NOISE = 2**20  # Each picture takes its noise from one of this many places in a store, which is ten times faster.


class VideoStream:
    """One camera's H.264 video of one episode. Each picture goes through it and is decoded at once."""

    def __init__(self, size: tuple[int, int], rate: int, rng: np.random.Generator) -> None:
        if size[0] % 2 or size[1] % 2:
            raise AnyviewError(f"--hardware cheap compresses video, which needs an even height and width, not {size}.")
        self._rng, self._file = rng, io.BytesIO()
        self._container = av.open(self._file, "w", format="mp4")
        weakref.finalize(self, self._container.close)  # Collecting an open one along with its file crashes Python.
        self._stream = self._container.add_stream("libx264", rate, _OPTIONS)
        self._stream.height, self._stream.width = size
        self._stream.pix_fmt = PIXEL_FORMAT
        self._container.start_encoding()
        self._decoder = cast(av.VideoCodecContext, av.CodecContext.create(CODEC, "r"))
        self._decoder.extradata, self._decoder.thread_count = self._stream.codec_context.extradata, 1

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        start, noise = self._rng.integers(_SPARE_NOISE), np.asarray(cv2.LUT(rgb, _NOISE_OF_LEVEL), np.float32)
        noise *= _unit_noise(rgb.size + _SPARE_NOISE)[start : start + rgb.size].reshape(rgb.shape)
        noisy = np.asarray(cv2.add(rgb, noise, dtype=cv2.CV_8U), np.uint8)
        (packet,) = self._stream.encode(av.VideoFrame.from_ndarray(noisy, format="rgb24"))
        (frame,) = self._decoder.decode(packet)
        self._container.mux(packet)
        return np.ascontiguousarray(frame.to_ndarray(format="rgb24"))

    def close(self) -> bytes:
        """End the video. Returns an MP4 file that decodes to exactly the pictures given so far."""
        self._container.close()
        return self._file.getvalue()


@lru_cache(maxsize=4)
def _unit_noise(count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(count, np.float32)
