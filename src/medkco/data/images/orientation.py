"""The radiological display orientation of the slices of a volume."""

import numpy as np
from nibabel.orientations import (
    apply_orientation,
    axcodes2ornt,
    io_orientation,
    ornt_transform,
)

# The directions in which the slice, row and column indices increase, for sagittal, coronal and
# axial slices. The patient's right is on the left, and anterior or superior is at the top.
_AXIS_CODES = (("L", "I", "P"), ("P", "I", "L"), ("S", "P", "L"))
AXIAL_PLANE = 2


def find_anatomical_axes(directions: np.ndarray) -> np.ndarray:
    """Match the axes of an array to those of the patient.

    Args:
        directions: Shape (3, 3). Row i is the direction of array axis i in RAS coordinates.

    Returns:
        A nibabel orientation: for each array axis, the nearest of the sagittal (0), coronal (1) and
        axial (2) normals, and its sign. It has NaN if `directions` is singular.
    """
    affine = np.eye(4)
    affine[:3, :3] = directions.T
    return io_orientation(affine)


def orient_slices(values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Transpose and flip a stack of slices to the display orientation. No value is interpolated.

    Args:
        values: An array of shape (slices, rows, columns, ...).
        directions: As in `find_anatomical_axes`.

    Returns:
        A view of `values`, or `values` itself if `directions` is singular.
    """
    axes = find_anatomical_axes(directions)
    if np.isnan(axes).any():
        return values
    display_axes = axcodes2ornt(_AXIS_CODES[int(axes[0, 0])])
    return apply_orientation(values, ornt_transform(axes, display_axes))
