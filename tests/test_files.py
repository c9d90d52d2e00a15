import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from medkco import InputError
from medkco.files import check_output_path, write_atomically

requires_posix = pytest.mark.skipif(
    os.name != "posix", reason="requires POSIX signals and resource limits"
)


def list_entry_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("file", "already exists"),
        ("missing/../file", "already exists"),
        ("dangling-link", "already exists"),
        ("empty", "already exists"),
        ("file/table.csv", "Cannot write"),
        ("file/nested/table.csv", "Cannot write"),
        ("dangling-link/table.csv", "Cannot write"),
        ("missing/" + "x" * 300, "Cannot write"),
    ],
    ids=lambda value: value[:24],
)
def test_rejects_unusable_output_file(tmp_path, name, message):
    (tmp_path / "file").touch()
    (tmp_path / "empty").mkdir()
    (tmp_path / "dangling-link").symlink_to("missing-target")
    with pytest.raises(InputError, match=message):
        check_output_path(tmp_path / name, is_file=True)
    assert list_entry_names(tmp_path) == ["dangling-link", "empty", "file"]


def test_output_check_creates_no_files(tmp_path):
    check_output_path(tmp_path / "a/b" / ("x" * 255))
    check_output_path(tmp_path)
    assert list_entry_names(tmp_path) == []


def test_writes_into_working_directory_without_replacing_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inode = tmp_path.stat().st_ino
    with write_atomically(Path()) as temporary_directory:
        (temporary_directory / "nested").mkdir(parents=True)
        (temporary_directory / "file").touch()
    assert (list_entry_names(Path()), tmp_path.stat().st_ino) == (["file", "nested"], inode)


def test_concurrent_writers_use_separate_temporary_paths(tmp_path):
    (tmp_path / ".draft-file").write_text("unrelated")
    with write_atomically(tmp_path / "file") as first_path:
        first_path.write_text("first")
        with write_atomically(tmp_path / "file") as second_path:
            second_path.write_text("second")
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {".draft-file": "unrelated", "file": "first"}


@pytest.mark.parametrize(
    "error",
    [OSError(errno.ENOSPC, "No space left"), Exception("No space left (os error 28)")],
    ids=["python", "rust"],
)
def test_full_disk_raises_input_error_and_leaves_no_file(tmp_path, error):
    def write_partial_file():
        with write_atomically(tmp_path / "table.csv") as temporary_path:
            temporary_path.write_text("partial")
            raise error

    with pytest.raises(InputError, match=r"Cannot write .*table\.csv: No space left"):
        write_partial_file()
    assert list_entry_names(tmp_path) == []


@requires_posix
def test_sigterm_during_write_leaves_no_file(tmp_path):
    script = (
        "import pathlib, signal\n"
        "from medkco.files import write_atomically\n"
        "with write_atomically(pathlib.Path('table.csv')) as path:\n"
        "    path.touch()\n"
        "    signal.raise_signal(signal.SIGTERM)\n"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, timeout=60)
    assert (process.returncode, list_entry_names(tmp_path)) == (-signal.SIGTERM, [])


@requires_posix
@pytest.mark.parametrize("output", ["out.xlsx", "out.csv", "out.parquet", "stdout"])
def test_file_size_limit_causes_exit_status_2(synthetic_manifest, tmp_path, output):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))

    arguments = ["plan", "--json"] if output == "stdout" else ["split", "--out", output]
    with (tmp_path / "stdout").open("w") as stdout:
        process = subprocess.run(
            [sys.executable, "-B", "-m", "medkco", *arguments, synthetic_manifest],
            cwd=tmp_path,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            timeout=120,
            preexec_fn=limit_file_size,
        )
    assert process.returncode == 2, process.stderr
    assert "File too large" in process.stderr
    assert "Traceback" not in process.stderr
    assert list_entry_names(tmp_path) == ["stdout"]
