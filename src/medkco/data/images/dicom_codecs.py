"""A pydicom decoding plugin that decodes JPEG, JPEG-LS, JPEG 2000 and RLE with imagecodecs.

It replaces pydicom's plugins: GDCM aborts the process on some corrupt files and lacks 12-bit JPEG,
pylibjpeg-libjpeg is licensed under the GPL, and the RLE plugin discards data that the header does
not declare. imagecodecs also releases the GIL.
"""

from functools import cache
from itertools import pairwise
from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

from medkco.data.images.limits import DecodeError

PLUGIN_NAME = "imagecodecs"

_LOSSY_JPEG_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_JPEG_SYNTAXES = (*_LOSSY_JPEG_SYNTAXES, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_2000_SYNTAXES = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
# Their codestreams declare their own dimensions and precision.
JPEG_FAMILY_SYNTAXES = (*_JPEG_SYNTAXES, *_JPEG_2000_SYNTAXES, *uid.JPEGLSTransferSyntaxes)
_PLUGIN_SYNTAXES = (*JPEG_FAMILY_SYNTAXES, uid.RLELossless)
SUPPORTED_TRANSFER_SYNTAXES = (*uid.UncompressedTransferSyntaxes, *_PLUGIN_SYNTAXES)
_START_OF_SCAN_MARKER, _START_OF_DATA_MARKER = b"\xff\xda", b"\xff\x93"
_END_OF_IMAGE_MARKER = b"\xff\xd9"


@cache
def get_decoder(transfer_syntax: uid.UID) -> Decoder:
    """Return a decoder of its own, so that the caller's pydicom does not acquire this plugin.

    Raises:
        DecodeError: If `transfer_syntax` is not supported.
    """
    decoder = Decoder(transfer_syntax)
    if is_available(transfer_syntax):
        decoder.add_plugin(PLUGIN_NAME, (__name__, "decode_frame"))
    elif transfer_syntax not in SUPPORTED_TRANSFER_SYNTAXES:
        raise DecodeError(f"the transfer syntax '{transfer_syntax.name}' is not supported")
    return decoder


def is_available(transfer_syntax: str) -> bool:
    """Return True if the plugin decodes `transfer_syntax`. pydicom requires this function."""
    return transfer_syntax in _PLUGIN_SYNTAXES


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytes:
    """Decode one compressed frame. pydicom calls this function.

    Args:
        codestream: The compressed frame.
        runner: pydicom's decoding state. Its options are updated to describe the output.

    Returns:
        The decoded samples, with interleaved channels.

    Raises:
        ValueError: If `codestream` is truncated, or its size contradicts the DICOM header.
    """
    is_rle = runner.transfer_syntax == uid.RLELossless
    pixels = (_decode_rle if is_rle else _decode_jpeg_family)(codestream, runner)
    shape = np.atleast_3d(pixels).shape
    if shape == (runner.columns, runner.rows, runner.samples_per_pixel):
        # Some converters swap Rows and Columns. The codestream has the true dimensions.
        runner.set_options(rows=shape[0], columns=shape[1])
    elif shape != (runner.rows, runner.columns, runner.samples_per_pixel):
        raise ValueError(_describe_mismatch(f"the shape {shape}", runner))
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    runner.set_option("bits_stored", min(runner.bits_stored, runner.bits_allocated))
    return pixels.tobytes()


def _decode_jpeg_family(codestream: bytes, runner: DecodeRunner) -> np.ndarray:
    is_jpeg_2000 = runner.transfer_syntax in _JPEG_2000_SYNTAXES
    data_offset = codestream.find(_START_OF_DATA_MARKER if is_jpeg_2000 else _START_OF_SCAN_MARKER)
    # libjpeg would silently fill the missing region with gray. Any padding may follow the marker.
    if codestream.find(_END_OF_IMAGE_MARKER, data_offset) < 0:
        raise ValueError("the compressed frame has no end-of-image marker")
    # With a preallocated buffer, a codestream that declares more pixels than the validated DICOM
    # header raises an error instead of allocating memory.
    output_buffer: Any = bytearray(int(runner.frame_length(unit="bytes")))
    color_space = runner.photometric_interpretation
    try:
        if is_jpeg_2000:
            converts_to_rgb = color_space in ("YBR_ICT", "YBR_RCT")
            pixels = imagecodecs.jpeg2k_decode(codestream, out=output_buffer)
        elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
            converts_to_rgb = False
            pixels = imagecodecs.jpegls_decode(codestream, out=output_buffer)
        else:
            # Pass the color space of the DICOM header, because libjpeg infers it heuristically.
            is_lossy = runner.transfer_syntax in _LOSSY_JPEG_SYNTAXES
            converts_to_rgb = is_lossy and color_space.startswith("YBR")
            output_color_space = "RGB" if runner.samples_per_pixel == 3 else None
            pixels = imagecodecs.jpeg8_decode(
                codestream,
                colorspace="YCbCr" if converts_to_rgb else output_color_space,
                outcolorspace=output_color_space,
                out=output_buffer,
            )
    except ValueError as error:  # Corrupt data raises the codec's own RuntimeError instead.
        raise ValueError(_describe_mismatch(f"a larger size ({error})", runner)) from None
    if converts_to_rgb:
        runner.set_option("photometric_interpretation", "RGB")
    return pixels


def _decode_rle(codestream: bytes, runner: DecodeRunner) -> np.ndarray:
    """Decode the PackBits segments of PS3.5 annex G, each of which has one byte of one sample."""
    segment_count, *offsets = np.frombuffer(codestream, "<u4", count=16).tolist()
    sample_size, pixel_count = -(-runner.bits_allocated // 8), runner.rows * runner.columns
    if segment_count != sample_size * runner.samples_per_pixel:
        raise ValueError(_describe_mismatch(f"{segment_count} bytes per pixel", runner))
    planes = []
    for start, end in pairwise([*offsets[:segment_count], len(codestream)]):
        plane = imagecodecs.packbits_decode(codestream[start:end])
        if not 0 <= len(plane) - pixel_count < max(2, min(runner.rows, runner.columns)):
            raise ValueError(_describe_mismatch(f"{len(plane):,} pixels", runner))
        planes.append(np.frombuffer(plane, np.uint8, count=pixel_count))
    samples = np.stack(planes, axis=1).view(f">u{sample_size}")
    return samples.astype(f"<u{sample_size}").reshape(runner.rows, runner.columns, -1)


def _describe_mismatch(frame_description: str, runner: DecodeRunner) -> str:
    return (
        f"the compressed frame has {frame_description}, but the header has Rows {runner.rows}, "
        f"Columns {runner.columns}, SamplesPerPixel {runner.samples_per_pixel} and BitsAllocated "
        f"{runner.bits_allocated}"
    )
