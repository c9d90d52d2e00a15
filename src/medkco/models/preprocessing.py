"""Resizing with the code that a published model was trained with.

Pillow and torchvision round differently, and the libraries center a crop differently, so only a
library's own code reproduces its pixels. The libraries are imported on use, because every model's
config imports this module.
"""

import math
from functools import cache
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from medkco.knowledge.pack import ImageSettings

type Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]

OPEN_CLIP_RESIZE_MODES = {"stretch": "squash", "crop": "shortest", "center": "longest"}
# The side of the "patches" input, relative to a square image's. It fits aspect ratios up to 9.
_CANVAS_FACTOR = 3


class LibraryImageSettings(ImageSettings):
    """The resizing of a published model. It implements `CustomResizer`.

    Attributes:
        resizer: The code base whose resizing is used.
        fit: "stretch" and "pad" are as in `ImageSettings`. "crop" resizes the shorter side and
            keeps the center. "center" pads both sides equally. "patches" resizes to at most
            `max_patch_count` whole patches with nearly the same aspect ratio, then pads as "pad".
        interpolation: The resampling filter.
        resize_size: The size before a center crop to `size`, or None if it is `size`.
        patch_size: The side of a patch in pixels, for "patches".
        max_patch_count: The maximum number of patches, for "patches".
    """

    resizer: Literal["transformers", "open_clip", "flair"]
    fit: Literal["pad", "stretch", "crop", "center", "patches"]  # type: ignore[assignment]
    interpolation: Interpolation = "bicubic"
    resize_size: int | None = None
    patch_size: int = 0
    max_patch_count: int = 0

    def resize_image(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return `image`, decoded at full resolution, as uint8 RGB of shape (size, size, 3)."""
        image = image.convert("RGB")
        if self.resizer == "open_clip":
            return np.array(_build_open_clip_resizer(self)(image))
        if self.resizer == "flair":
            return self._pad_pixels(_resize_like_flair(image, self.size))
        if self.fit == "patches":
            return self._resize_to_patches(image)
        return _run_processor(build_image_processor(self), image)

    def with_fixed_grid(self) -> Self:
        """Return settings that stretch every image to the same patches, in place of "patches"."""
        if self.fit != "patches":
            return self
        size = math.isqrt(self.max_patch_count) * self.patch_size
        return self.model_copy(update={"fit": "stretch", "size": size})

    def _resize_to_patches(self, image: Image.Image) -> NDArray[np.uint8]:
        import transformers
        from transformers.models.siglip2 import image_processing_siglip2

        lengths = image_processing_siglip2.get_image_size_for_max_num_patches(
            image.height, image.width, self.patch_size, self.max_patch_count
        )
        height, width = (min(length, self.size - self.patch_size) for length in lengths)
        processor = transformers.SiglipImageProcessor(
            size={"height": height, "width": width}, resample=self.resample
        )
        pixels = self._pad_pixels(_run_processor(processor, image))
        # An image may have a black border, so a marker in the padding tells the tower its extent.
        pixels[height, width] = 1
        return pixels

    def _pad_pixels(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        height, width, _ = pixels.shape
        return np.pad(pixels, ((0, self.size - height), (0, self.size - width), (0, 0)))

    @property
    def resample(self) -> int:
        """Pillow's constant for `interpolation`."""
        return int(Image.Resampling[self.interpolation.upper()])


def compute_canvas_size(patch_size: int, max_patch_count: int) -> int:
    """Return the `size` of `LibraryImageSettings` with the fit "patches"."""
    return (_CANVAS_FACTOR * math.isqrt(max_patch_count) + 1) * patch_size


def build_image_processor(settings: LibraryImageSettings, **arguments: Any) -> Any:
    """Return the transformers image processor that resizes as `settings` specifies.

    Args:
        settings: Settings with the fit "stretch", "crop" or "patches".
        **arguments: Further arguments of the processor, such as `image_mean`.
    """
    import transformers

    arguments["resample"] = settings.resample
    if settings.fit == "patches":
        return transformers.Siglip2ImageProcessor(
            patch_size=settings.patch_size, max_num_patches=settings.max_patch_count, **arguments
        )
    size_keys = ("shortest_edge",) if settings.fit == "crop" else ("height", "width")
    arguments["size"] = dict.fromkeys(size_keys, settings.resize_size or settings.size)
    if settings.fit == "stretch" and settings.resize_size is None:
        return transformers.SiglipImageProcessor(**arguments)
    crop_size = {"height": settings.size, "width": settings.size}
    return transformers.CLIPImageProcessor(crop_size=crop_size, **arguments)


def _run_processor(processor: Any, image: Image.Image) -> NDArray[np.uint8]:
    batch = processor(image, do_rescale=False, do_normalize=False, return_tensors="pt")
    return batch["pixel_values"][0].permute(1, 2, 0).byte().contiguous().numpy()


@cache
def _build_open_clip_resizer(settings: LibraryImageSettings) -> Any:
    from open_clip import image_transform

    transform = image_transform(
        settings.size,
        is_train=False,
        resize_mode=OPEN_CLIP_RESIZE_MODES[settings.fit],
        interpolation=settings.interpolation,
    )
    del transform.transforms[-2:]  # The conversion to a tensor, and the normalization.
    return transform


def _resize_like_flair(image: Image.Image, size: int) -> NDArray[np.uint8]:
    width, height = (max(1, length * size // max(image.size)) for length in image.size)
    return np.array(image.resize((width, height), Image.Resampling.BILINEAR))
