"""The summary table that the `import` and `split` commands print."""

from typing import TYPE_CHECKING

from medkco.cli.output import print_table

if TYPE_CHECKING:
    import pandas as pd


def print_split_summary(rows: "pd.DataFrame") -> None:
    """Print the row count and patient count of each split in the manifest `rows`."""
    from medkco.data.samples.patients import count_identified_patients

    summary_rows = []
    for split in ("train", "val", "test", ""):
        split_rows = rows[rows["split"] == split]
        if len(split_rows):
            patient_count = count_identified_patients(split_rows)
            summary_rows.append((split or "all", len(split_rows), patient_count))
    print_table(["split", "rows", "patients"], summary_rows)
