"""Generation of a synthetic fundus data set. Its images show no real patient or disease."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from medkco.files import write_atomically

_IMAGE_SIZE = 192

type _Point = tuple[float, float]
type _Color = tuple[int, int, int]


class _FundusCanvas:
    """A random normal fundus, with methods that add findings to it.

    Coordinates and radii are fractions of the image size.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        base_color = rng.uniform([150, 55, 20], [215, 105, 55])
        noise = Image.fromarray(rng.uniform(0.8, 1.1, (6, 6)).astype(np.float32))
        upsampled_noise = noise.resize((_IMAGE_SIZE, _IMAGE_SIZE), Image.Resampling.BICUBIC)
        illumination = np.asarray(upsampled_noise)[..., None]
        self._image = Image.fromarray((base_color * illumination).clip(0, 255).astype(np.uint8))
        disc_x = 0.5 + rng.choice([-1, 1]) * rng.uniform(0.18, 0.3)
        self._disc_center = (disc_x, rng.uniform(0.4, 0.6))
        for start_angle in rng.uniform(0, 2 * np.pi, 9):
            self._draw_vessel(start_angle)
        self._draw_circle(self._disc_center, 0.075, (235, 175, 110))
        self._draw_circle(self._disc_center, rng.uniform(0.012, 0.025), (255, 240, 200))

    def add_lesions(
        self, lesion_count: int, radius: float, position_std: float, color: _Color
    ) -> _Point:
        """Draw a cluster of circular lesions outside the optic disc, and return its center."""
        center = self._disc_center
        while np.hypot(*np.subtract(center, self._disc_center)) < 0.22:
            center = (self._rng.uniform(0.22, 0.78), self._rng.uniform(0.22, 0.78))
        for x, y in self._rng.normal(center, position_std, (lesion_count, 2)):
            self._draw_circle((x, y), radius * self._rng.uniform(0.6, 1.2), color)
        return center

    def enlarge_optic_cup(self) -> _Point:
        """Draw an enlarged optic cup, and return its center."""
        self._draw_circle(self._disc_center, self._rng.uniform(0.055, 0.068), (255, 245, 215))
        return self._disc_center

    def add_haze(self) -> None:
        """Blur the image and reduce its contrast."""
        blurred_image = self._image.filter(ImageFilter.GaussianBlur(self._rng.uniform(1.5, 2.5)))
        overlay = Image.new("RGB", blurred_image.size, (200, 170, 140))
        self._image = Image.blend(blurred_image, overlay, self._rng.uniform(0.15, 0.35))

    def render_image(self) -> Image.Image:
        """Return the RGB image, smoothed and masked to a circular field of view."""
        mask = Image.new("L", (_IMAGE_SIZE, _IMAGE_SIZE))
        ImageDraw.Draw(mask).circle((_IMAGE_SIZE / 2, _IMAGE_SIZE / 2), _IMAGE_SIZE * 0.49, 255)
        smoothed_image = self._image.filter(ImageFilter.GaussianBlur(0.7))
        return Image.composite(smoothed_image, Image.new("RGB", smoothed_image.size), mask)

    def _draw_vessel(self, start_angle: float) -> None:
        angles = start_angle + self._rng.normal(0, 0.25, 14).cumsum()
        offsets = 0.04 * np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0)
        vertices = np.vstack([self._disc_center, self._disc_center + offsets]) * _IMAGE_SIZE
        line_width = int(self._rng.integers(1, 3))
        ImageDraw.Draw(self._image).line(vertices.ravel().tolist(), (125, 35, 25), line_width)

    def _draw_circle(self, center: _Point, radius: float, color: _Color) -> None:
        ImageDraw.Draw(self._image).circle(
            (center[0] * _IMAGE_SIZE, center[1] * _IMAGE_SIZE), radius * _IMAGE_SIZE, color
        )


class _Finding(NamedTuple):
    """A caption phrase, and a function that draws the finding and returns its center, if any."""

    description: str
    add_to_canvas: Callable[[_FundusCanvas], _Point | None]


_FINDING_BY_LABEL = {
    "hard exudates": _Finding(
        "a cluster of sharp yellow hard exudates",
        lambda canvas: canvas.add_lesions(12, 0.012, 0.035, (250, 230, 90)),
    ),
    "haemorrhages": _Finding(
        "several dark red blot haemorrhages",
        lambda canvas: canvas.add_lesions(6, 0.022, 0.04, (85, 10, 10)),
    ),
    "normal": _Finding("a normal disc, macula and vessels", lambda canvas: None),
    "macular scar": _Finding(
        "a pale grey patch of macular scar",
        lambda canvas: canvas.add_lesions(5, 0.045, 0.015, (175, 180, 170)),
    ),
    "glaucoma": _Finding("a wide pale cup, as in glaucoma", _FundusCanvas.enlarge_optic_cup),
    "cataract": _Finding("a blurred and washed-out view, as in cataract", _FundusCanvas.add_haze),
}
_CAPTION_TEMPLATES = ("The drawing shows {}.", "There is {}.", "Findings: {}.")


def write_synthetic_dataset(output_directory: Path, image_count: int = 900) -> Path:
    """Generate a deterministic data set of six classes, with a 70/10/20 train/val/test split.

    Args:
        output_directory: The directory to create. It is written atomically.
        image_count: The number of images.

    Returns:
        The path of the manifest. Besides labels and captions, it has the columns `lesion_x` and
        `lesion_y`: the center of the finding, as a fraction of the image size.
    """
    rng = np.random.default_rng(0)
    labels, rows = list(_FINDING_BY_LABEL), []
    with write_atomically(output_directory) as temporary_directory:
        (temporary_directory / "images").mkdir(parents=True)
        for image_index in range(image_count):
            index_in_class, class_index = divmod(image_index, len(labels))
            label = labels[class_index]
            canvas, finding = _FundusCanvas(rng), _FINDING_BY_LABEL[label]
            x, y = finding.add_to_canvas(canvas) or (None, None)
            location = "" if y is None else f" in the {'upper' if y < 0.5 else 'lower'} half"
            image_path = f"images/synthetic-{image_index:04}.jpg"
            canvas.render_image().save(temporary_directory / image_path, quality=92)
            caption_template = rng.choice(_CAPTION_TEMPLATES)
            rows.append(
                {
                    "image": image_path,
                    "labels": label,
                    "caption": caption_template.format(finding.description + location),
                    "patient": f"synthetic-0-{image_index}",
                    "split": {7: "val", 8: "test", 9: "test"}.get(index_in_class % 10, "train"),
                    "lesion_x": x,
                    "lesion_y": y,
                }
            )
        manifest_path = temporary_directory / "manifest.csv"
        pd.DataFrame(rows).to_csv(manifest_path, index=False, float_format="%.3f")
    return output_directory / "manifest.csv"
