"""Atomic writes, versioned JSON files, content hashes and output path checks."""

import hashlib
import json
import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from medkco.errors import InputError

type StrPath = str | os.PathLike[str]

TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]

_STAGING_PREFIX = ".medkco-staging-"


@contextmanager
def write_atomically(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Write a file or directory so that a failure never leaves partial content at `path`.

    Args:
        path: Destination. Missing parent directories are created. If it is an empty directory, the
            entries are moved into it, since it may be a working directory or a mount point.
        private: Restrict the content to its owner (0600 for files, 0700 for directories),
            regardless of the umask. Set it for captions, patient ids, paths and images.

    Yields:
        A temporary path at which to create the file or directory. It is flushed to disk and
        renamed to `path` if the block succeeds, and deleted otherwise.

    Raises:
        InputError: If the operating system reports an error, such as a full disk.
    """
    with _convert_write_error(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        is_existing_directory = path.is_dir()
        staging_parent = path if is_existing_directory else path.parent
        with _create_staging_directory(staging_parent) as staging_directory:
            # Preserve the name: some writers infer the file format from it, or store it.
            temporary_path = staging_directory / ("content" if is_existing_directory else path.name)
            yield temporary_path
            for written_path in [temporary_path, *temporary_path.rglob("*")]:
                if private:
                    written_path.chmod(0o700 if written_path.is_dir() else 0o600)
                if written_path.is_file():
                    with written_path.open("rb+") as file:
                        os.fsync(file.fileno())
            if is_existing_directory and temporary_path.is_dir():
                check_output_path(path)
                for entry in list(temporary_path.iterdir()):
                    entry.rename(path / entry.name)
            else:
                temporary_path.replace(path)


def remove_staging_directories(directory: Path) -> None:
    """Delete the staging directories in `directory`, which remain after a SIGKILL."""
    for staging_directory in directory.glob(f"{_STAGING_PREFIX}*"):
        shutil.rmtree(staging_directory, ignore_errors=True)


def write_json(path: Path, content: Any, *, private: bool = False) -> None:
    """Write JSON atomically.

    Args:
        path: Destination file.
        content: A JSON-serializable value.
        private: Restrict the file to its owner.

    Raises:
        ValueError: If `content` contains NaN or infinity.
    """
    with write_atomically(path, private=private) as temporary_path:
        text = json.dumps(content, indent=2, allow_nan=False)
        temporary_path.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path, max_version: int | None = None) -> dict[str, Any]:
    """Read a JSON object that medkco wrote.

    Args:
        path: File to read.
        max_version: Highest supported `format_version`, or None to skip the version check.

    Returns:
        The parsed object.

    Raises:
        InputError: If the file is unreadable, is not a JSON object or has an unsupported version.
    """
    try:
        content = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if max_version:
        check_format_version(path, content.get("format_version"), max_version)
    return content


def check_format_version(path: StrPath, version: object, max_version: int) -> None:
    """Check that a stored file has a supported format version.

    Args:
        path: The file, for the error message.
        version: The version that the file declares.
        max_version: Highest supported version.

    Raises:
        InputError: If `version` is not an integer in [1, max_version].
    """
    if version not in range(1, max_version + 1):
        raise InputError(
            f"{path} has format version {version}, but the highest supported version is "
            f"{max_version}. Upgrade medkco."
        )


def hash_files(paths: Iterable[Path]) -> str:
    """Return a hexadecimal digest of the names and contents of the existing files in `paths`."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def check_output_path(path: Path, *, is_file: bool = False) -> None:
    """Check that an output can be written without overwriting anything.

    Args:
        path: Output file or directory.
        is_file: Whether the output is a file. Otherwise `path` may be an empty directory.

    Raises:
        InputError: If `path` is in use, or cannot be created.
    """
    with _convert_write_error(path):
        resolved_path = Path(os.path.realpath(path))
        if resolved_path.is_dir() and not is_file:
            is_in_use = any(
                not entry.name.startswith(_STAGING_PREFIX) for entry in resolved_path.iterdir()
            )
        else:
            is_in_use = path.is_symlink() or resolved_path.exists()
    if is_in_use:
        raise InputError(f"{path} already exists. Choose another output path, or remove it first.")
    check_writable(path)


def check_writable(path: Path) -> None:
    """Check that `path` is a writable directory or can be created. No file remains on disk.

    Raises:
        InputError: If an ancestor is not a directory or is read-only, or a name is invalid.
    """
    with _convert_write_error(path):
        ancestor = next(filter(os.path.lexists, [path, *path.absolute().parents])).absolute()
        # Unlike os.access, mkdir detects read-only mounts, ACL denials and name length limits.
        with _create_staging_directory(ancestor) as staging_directory:
            for name in path.absolute().relative_to(ancestor).parts:
                (staging_directory / name).mkdir(exist_ok=True)


@contextmanager
def handle_signals(
    signal_numbers: Iterable[int], handler: Callable[[int, Any], None]
) -> Iterator[None]:
    """Install `handler` for `signal_numbers` in the block. A no-op outside the main thread."""
    with ExitStack() as exit_stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal_numbers:
                previous_handler = signal.signal(signal_number, handler) or signal.SIG_DFL
                exit_stack.callback(signal.signal, signal_number, previous_handler)
        yield


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Create a directory with a unique name and mode 0700, which a termination signal deletes."""
    with TemporaryDirectory(prefix=_STAGING_PREFIX, dir=parent, ignore_cleanup_errors=True) as path:

        def remove_directory_and_terminate(signal_number: int, frame: object) -> None:
            shutil.rmtree(path, ignore_errors=True)
            signal.signal(signal_number, signal.SIG_DFL)
            signal.raise_signal(signal_number)

        unhandled_signals = [
            signal_number
            for signal_number in TERMINATION_SIGNALS
            if signal.getsignal(signal_number) == signal.SIG_DFL
        ]
        with handle_signals(unhandled_signals, remove_directory_and_terminate):
            yield Path(path)


@contextmanager
def _convert_write_error(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # Libraries wrap the OSError in their own type; Rust libraries keep only its message.
        cause = error if isinstance(error, OSError) else error.__context__ or error
        if not (isinstance(cause, OSError) or "(os error " in str(cause)):
            raise
        reason = getattr(cause, "strerror", None) or cause
        raise InputError(f"Cannot write {path}: {reason}.") from None
