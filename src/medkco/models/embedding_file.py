"""Parquet files of image embeddings, tagged with a digest of the model that computed them."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import TypeAdapter

from medkco.errors import InputError
from medkco.files import check_format_version, write_atomically
from medkco.models.model import Model

FORMAT_VERSION = 1
EMBEDDING_COLUMN = "vector"

_METADATA_KEY = b"medkco"
_READ_BATCH_SIZE = 8192


def write_embeddings(
    path: Path, model: Model, chunks: Iterable[tuple[pd.DataFrame, NDArray[np.float32]]]
) -> None:
    """Write an embedding file atomically, one chunk at a time. Only its owner can read it.

    Args:
        path: The output file.
        model: The model that computed the embeddings.
        chunks: At least one pair of rows and their float32 embeddings, shape (rows, dim).
    """
    metadata = json.dumps({"format_version": FORMAT_VERSION, "model": compute_model_digest(model)})
    tables = (
        _build_table(rows, embeddings).replace_schema_metadata({_METADATA_KEY: metadata})
        for rows, embeddings in chunks
    )
    first_table = next(tables)
    # Embeddings are incompressible, and encoding them would dominate the time to write and read.
    compressed_columns = first_table.column_names[:-1]
    with (
        write_atomically(path, private=True) as temporary_path,
        pq.ParquetWriter(
            temporary_path,
            first_table.schema,
            use_dictionary=compressed_columns,
            compression=dict.fromkeys(compressed_columns, "zstd"),
        ) as writer,
    ):
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)


def read_embeddings(path: Path, model: Model) -> tuple[pd.DataFrame, NDArray[np.float32]]:
    """Read an embedding file.

    Args:
        path: A file from `write_embeddings`.
        model: The model that must have computed the embeddings.

    Returns:
        The rows, and their float32 embeddings of shape (rows, embedding_size).

    Raises:
        InputError: The file is unreadable, has a newer format, or is not from `model`.
    """
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            _check_model_digest(model, file, path)
            embedding_dim = model.network.config.embedding_size
            embeddings = np.empty((file.metadata.num_rows, embedding_dim), np.float32)
            start = 0
            for batch in file.iter_batches(_READ_BATCH_SIZE, columns=[EMBEDDING_COLUMN]):
                values = batch[EMBEDDING_COLUMN].flatten().to_numpy()
                embeddings[start : start + len(batch)] = values.reshape(len(batch), embedding_dim)
                start += len(batch)
            other_columns = [name for name in file.schema_arrow.names if name != EMBEDDING_COLUMN]
            return file.read(other_columns).to_pandas(), embeddings
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def compute_model_digest(model: Model) -> str:
    """Return the hexadecimal SHA-256 of the config and weights of the image tower of `model`.

    The digest does not depend on the model's path. Embedding files store it, so changing the
    hashed fields, their order or their serialization invalidates every existing file. Hash a new
    config field only when its value differs from the behavior that preceded it.
    """
    config = model.network.config.image
    hashed_fields = {
        "architecture": config.architecture,
        "arguments": config.arguments,
        "input": config.input.model_dump(include={"size", "fit"})
        | config.input.model_dump(exclude_defaults=True),
        "mean": [float(value) for value in config.mean],
        "std": [float(value) for value in config.std],
    }
    digest = hashlib.sha256(TypeAdapter(dict[str, Any]).dump_json(hashed_fields))
    for _, tensor in sorted(model.network.image.state_dict().items()):
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()


def _build_table(rows: pd.DataFrame, embeddings: NDArray[np.float32]) -> pa.Table:
    rows = rows.rename(columns={EMBEDDING_COLUMN: f"{EMBEDDING_COLUMN} (original)"})
    column = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), embeddings.shape[1])
    return pa.Table.from_pandas(rows, preserve_index=False).append_column(EMBEDDING_COLUMN, column)


def _check_model_digest(model: Model, file: pq.ParquetFile, path: Path) -> None:
    metadata = json.loads((file.schema_arrow.metadata or {}).get(_METADATA_KEY, "{}"))
    if not metadata:
        raise InputError(
            f"{path} does not record which model computed its embeddings. Write it with "
            "`medkco embed`."
        )
    check_format_version(path, metadata["format_version"], FORMAT_VERSION)
    if metadata["model"] != compute_model_digest(model):
        raise InputError(
            f"The embeddings in {path} were computed by another model. Pass that model, or run "
            "`medkco embed` again with this one."
        )
