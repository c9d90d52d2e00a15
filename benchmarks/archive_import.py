"""Time `medkco import dicom` on a generated archive, and check it against the ground truth.

    python benchmarks/archive_generator.py DIRECTORY --files 20000
    python benchmarks/archive_import.py DIRECTORY

The exit status is 1 if any row, skipped file or unused report differs. Requires Linux.
"""

import argparse
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd

from medkco.data.samples.manifest import read_manifest
from medkco.data.tables.reading import read_table

POLL_SECONDS = 0.1


def measure_tree_memory(process_id: int) -> int:
    """Return the sum of the peak resident bytes of a process and its descendants."""
    byte_count = 0
    with suppress(OSError):  # The process may have exited.
        for line in Path(f"/proc/{process_id}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                byte_count += 1024 * int(line.split()[1])
        for path in Path(f"/proc/{process_id}/task").glob("*/children"):
            byte_count += sum(measure_tree_memory(int(child)) for child in path.read_text().split())
    return byte_count


def run_import(directory: Path) -> tuple[float, float, int]:
    """Run the command. Return its wall and CPU seconds, with start-up, and its peak memory."""
    for name in ("manifest.csv", "skipped.csv"):
        (directory / name).unlink(missing_ok=True)
    command = [sys.executable, "-m", "medkco", "import", "dicom", directory / "archive"]
    command += ["--reports", directory / "reports.csv", "--out", directory / "manifest.csv"]
    start_time, peak_byte_count = time.perf_counter(), 0
    with subprocess.Popen([*command, "--skipped", directory / "skipped.csv"]) as process:
        while process.poll() is None:
            peak_byte_count = max(peak_byte_count, measure_tree_memory(process.pid))
            time.sleep(POLL_SECONDS)
    if process.returncode:
        sys.exit(process.returncode)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, peak_byte_count


def count_differences(actual: pd.DataFrame, expected: pd.DataFrame, description: str) -> int:
    """Print and return the number of rows that are in only one of the tables."""
    merged = actual[expected.columns].astype(str).merge(expected, "outer", indicator=True)
    differences = merged[merged["_merge"] != "both"]
    difference_count = max(len(differences), abs(len(actual) - len(expected)))
    print(f"{description}: {len(expected):,} expected, {difference_count:,} differences")
    if len(differences):
        print(differences.head(10).to_string())
    return difference_count


def check_import(directory: Path) -> int:
    """Compare the output files with the ground truth, and return the number of differences."""
    expected_rows, expected_files, expected_reports = (
        pd.read_csv(directory / f"expected-{name}.csv", dtype=str, keep_default_na=False)
        for name in ("rows", "files", "reports")
    )
    expected_rows["image"] = f"{directory.as_posix()}/" + expected_rows["image"]
    rows = read_manifest(directory / "manifest.csv")
    skipped = read_table(directory / "skipped.csv", ["path", "row", "reason"])
    difference_count = sum(
        count_differences(*arguments)
        for arguments in [
            (rows, expected_rows.drop(columns="position"), "Rows"),
            (skipped[skipped["row"] == ""], expected_files.query("reason != ''"), "Skipped files"),
            (skipped[skipped["row"] != ""], expected_reports.query("reason != ''"), "Reports"),
        ]
    )
    positions = rows["image"].map(expected_rows.groupby("image")["position"].first().astype(float))
    unordered_count = int((positions.groupby(rows["series"]).diff() < 0).sum())
    print(f"Slices out of order: {unordered_count:,}")

    reports = read_table(directory / "reports.csv", ["Patient Name", "Date of Birth"])
    private_words = {*reports["Date of Birth"], *reports["Patient Name"].str.split(", ").explode()}
    manifest_words = pd.Series((directory / "manifest.csv").read_text("utf-8")).str.findall(r"\w+")
    private_word_count = len(private_words.intersection(manifest_words[0]))
    print(f"Names and birth dates in the manifest: {private_word_count:,}")
    return difference_count + unordered_count + private_word_count


def main() -> None:
    """Import the archive, print the throughput and the peak memory, and check the result."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory.resolve()
    wall_seconds, cpu_seconds, peak_byte_count = run_import(directory)
    file_count = len(pd.read_csv(directory / "expected-files.csv"))
    print(
        f"\n{file_count:,} files: {file_count / wall_seconds:,.0f} per second, "
        f"{file_count / cpu_seconds:,.0f} per CPU second, peak {peak_byte_count / 1e9:.2f} GB"
    )
    sys.exit(bool(check_import(directory)))


if __name__ == "__main__":
    main()
