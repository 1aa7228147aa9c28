"""Writes `tiny/` and `expected.npz`. Run here, with tensorflow 2.22 and tensorflow-datasets 4.9.10."""

import numpy as np
import tensorflow_datasets as tfds

F = tfds.features
OBSERVATION = {
    "image": F.Image(shape=(6, 8, 3), encoding_format="png"),
    "wrist_image": F.Image(shape=(8, 8, 3), encoding_format="jpeg"),
    "raw": F.Tensor(shape=(4, 4, 3), dtype=np.uint8),
    "depth": F.Image(shape=(6, 8, 1), dtype=np.uint16),
    "packed": F.Tensor(shape=(2, 3), dtype=np.float64, encoding="zlib"),
}
ACTION = {"arm": F.Tensor(shape=(6,), dtype=np.float32), "gripper": F.Scalar(dtype=np.float32)}
STEP = {"observation": OBSERVATION, "action": ACTION, "is_last": np.bool_, "language_instruction": F.Text()}


def episodes(numbers):
    for number in numbers:
        rng, steps = np.random.default_rng(number), []
        for step in range(3 + number):
            seen, acted = (
                {key: rng.uniform(0, 255, x.shape).astype(x.np_dtype) for key, x in part.items()}
                for part in (OBSERVATION, ACTION)
            )
            seen["wrist_image"][:] = (200, 20 * step, 30)  # JPEG decoders agree on a plain colour.
            words = {"is_last": step == 2 + number, "language_instruction": f"Hebe Würfel {number}"}
            steps.append({"observation": seen, "action": acted, **words})
        yield number, {"steps": steps}


class Tiny(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = F.FeaturesDict({"steps": F.Dataset(STEP)})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, _):
        return {"train": self._generate_examples(range(3)), "test": self._generate_examples([0])}

    def _generate_examples(self, numbers):
        return episodes(numbers)


(builder := Tiny(data_dir=".")).download_and_prepare()
expected = {}
for number, episode in enumerate(tfds.as_numpy(builder.as_dataset(split="train"))):
    steps = [step["observation"] | step["action"] for step in episode["steps"]]
    expected |= {f"{number}/{key}": np.stack([step[key] for step in steps]) for key in steps[0] if key != "depth"}
np.savez_compressed("expected.npz", **expected)
