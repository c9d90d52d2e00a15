"""Helpers that generate test images and DICOM files."""

import nibabel
import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate


def make_similar_image(seed, size=160):
    """Return a square RGB image of a fixed disc with low-contrast lines that depend on `seed`.

    Like fundus photographs, images with different seeds differ only in fine detail.
    """
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (size, size))
    canvas = ImageDraw.Draw(image)
    canvas.ellipse((4, 4, size - 4, size - 4), fill=(190, 90, 40))
    for endpoints in rng.uniform(0.2 * size, 0.8 * size, (12, 4)):
        canvas.line(tuple(endpoints), fill=(150, 60, 30), width=2)
    return image.filter(ImageFilter.GaussianBlur(0.7))


def save_dicom(
    path,
    pixels,
    photometric_interpretation="MONOCHROME2",
    bits_stored=None,
    *,
    compression=None,
    **elements,
):
    """Write a DICOM file.

    Args:
        path: The output file.
        pixels: An integer array of shape ([frame count,] height, width[, 3]).
        photometric_interpretation: The color space of `pixels`.
        bits_stored: The bit depth. Defaults to that of the dtype of `pixels`.
        compression: A transfer syntax and a function that encodes one frame, or None.
        **elements: Additional data elements, by DICOM keyword.

    Returns:
        `path`.
    """
    dataset = Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric_interpretation, bits_stored or 8 * pixels.itemsize)
    dataset.update(elements)
    if compression:
        dataset.file_meta.TransferSyntaxUID, encode_frame = compression
        frames = pixels if "NumberOfFrames" in dataset else [pixels]
        dataset.PixelData = encapsulate([bytes(encode_frame(frame)) for frame in frames])
        dataset["PixelData"].VR = "OB"
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_nifti(path, voxels, spacings=(1, 1, 1), orientation=None):
    """Write `voxels`, whose axes are in RAS order, and return `path`.

    A nibabel `orientation` permutes and flips the stored axes, without changing the anatomy.
    """
    image = nibabel.Nifti1Image(voxels, np.diag([*spacings, 1]))
    if orientation is not None:
        image = image.as_reoriented(np.array(orientation))
    image.to_filename(path)
    return path
