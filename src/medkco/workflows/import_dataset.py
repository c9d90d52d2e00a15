"""`medkco import`: create a manifest from an extracted public dataset."""

from pathlib import Path

import pandas as pd

from medkco.data.importers.catalog import IMPORTERS
from medkco.data.importers.dataset_directory import DatasetDirectory
from medkco.data.samples.columns import MANIFEST_COLUMNS
from medkco.data.samples.manifest import read_manifest
from medkco.data.samples.paths import rebase_paths
from medkco.data.samples.rows import has_no_text
from medkco.data.tables.cells import normalize_key
from medkco.data.tables.writing import check_table_path, write_table
from medkco.errors import InputError
from medkco.files import StrPath
from medkco.progress import print_notice


def import_dataset(layout: str, folder: StrPath, out: StrPath) -> pd.DataFrame:
    """Write the manifest of a public dataset. Images with no label and no report are excluded.

    Args:
        layout: The name of the dataset, or a unique prefix of it, such as "odir" for "odir-5k".
            "dicom" calls `import_dicom` with its defaults.
        folder: The directory that contains the extracted dataset.
        out: The manifest file to create.

    Returns:
        The rows of the new manifest, as `read_manifest` returns them.

    Raises:
        InputError: If `layout` is unknown, `folder` does not have that layout, or `out` exists.
    """
    if layout.lower() == "dicom":
        from medkco.workflows.import_dicom import import_dicom  # pydicom is slow to import.

        return import_dicom(folder, out).rows
    layout, output_path = _resolve_layout_name(layout), Path(out).expanduser()
    check_table_path(output_path)
    dataset = DatasetDirectory(Path(folder).expanduser())
    table = IMPORTERS[layout](dataset).reset_index(drop=True).astype("str").fillna("")

    has_text = ~has_no_text(table)
    if not has_text.any():
        raise InputError(f"No image under {folder} has a label or a report.")
    if not has_text.all():
        print_notice(f"Excluded {(~has_text).sum():,} images that have no diagnosis and no report.")
    # An importer names another source if it uses the patient ids of that dataset.
    table = table.assign(source=table.get("source", layout))[has_text]
    if len(missing_paths := table["image"][~dataset.contains_files(table["image"])]):
        print_notice(
            f"{len(missing_paths):,} of the {len(table):,} images are not under {folder}, such as "
            f"{missing_paths.iloc[0]}. Their rows are kept, so that `medkco check` lists them."
        )

    table["image"] = rebase_paths(
        table["image"], dataset.path.resolve(), output_path.parent.resolve()
    )
    nonempty_columns = [
        column
        for column in (*MANIFEST_COLUMNS, "study", "view")
        if column in table and table[column].ne("").any()
    ]
    write_table(table[nonempty_columns], output_path)
    return read_manifest(output_path)


def _resolve_layout_name(prefix: str) -> str:
    matching_names = [
        name for name in IMPORTERS if normalize_key(name).startswith(normalize_key(prefix))
    ]
    if len(matching_names) != 1:
        raise InputError(f"'{prefix}' is not one of the layouts: dicom, {', '.join(IMPORTERS)}.")
    return matching_names[0]
