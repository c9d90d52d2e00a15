import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import medkco
from medkco.workflows.embed import embed
from medkco.workflows.search import ImageIndex


@pytest.fixture(scope="module")
def get_embedding_path(tiny_runs, synthetic_manifest, tmp_path_factory):
    directory = tmp_path_factory.mktemp("embeddings")
    for framework in ("clip", "filip"):
        embed(
            tiny_runs(framework),
            synthetic_manifest,
            directory / f"{framework}.parquet",
            split="test",
        )
    return lambda run: directory / f"{run.name}.parquet"


def test_text_query_returns_highest_cosine_similarities(cli, each_tiny_run, get_embedding_path):
    model, image_paths = (
        medkco.load(each_tiny_run),
        pd.read_parquet(get_embedding_path(each_tiny_run))["image"],
    )
    similarities = model.embed_images(image_paths) @ model.embed_texts(["a pale cup"])[0]
    options = ["--text", "a pale cup", "--top=5", "--json"]
    hits = cli("search", each_tiny_run, get_embedding_path(each_tiny_run), *options).json()[
        "results"
    ]
    top_indices = np.argsort(-similarities)[:5]
    assert [hit["image"] for hit in hits] == image_paths[top_indices].tolist()
    assert [hit["similarity"] for hit in hits] == pytest.approx(similarities[top_indices], abs=1e-5)


def test_image_query_ranks_itself_first_with_relocated_model(
    cli, tiny_run, get_embedding_path, tmp_path
):
    model_directory = shutil.copytree(tiny_run / "model", tmp_path / "moved")
    image_path = pd.read_parquet(get_embedding_path(tiny_run))["image"][7]
    lines = cli(
        "search", model_directory, get_embedding_path(tiny_run), "--image", image_path, "--top=99"
    ).out.splitlines()
    assert (lines[1].split(), len(lines)) == (["1", "1.000", image_path], 1 + 24)


def test_contact_sheet_shows_hits_in_order_with_placeholder_for_missing_file(tiny_run, tmp_path):
    for color in ("red", "darkred", "blue"):
        Image.new("RGB", (40, 40), color).save(tmp_path / f"{color}.png")
    embed(tiny_run, tmp_path, tmp_path / "embeddings.parquet")
    (tmp_path / "blue.png").unlink()
    index = ImageIndex(tiny_run, tmp_path / "embeddings.parquet")
    hits = index.search(image=tmp_path / "red.png", sheet=tmp_path / "sheet.png")
    expected_colors = {
        "red.png": (255, 0, 0),
        "darkred.png": (139, 0, 0),
        "blue.png": (211, 211, 211),
    }
    sheet = Image.open(tmp_path / "sheet.png")
    assert [sheet.getpixel((130 + 264 * tile_index, 130)) for tile_index in range(4)] == [
        expected_colors[name] for name in ["red.png", *hits["image"].str.rpartition("/")[2]]
    ]


def test_rejects_embeddings_of_different_or_unknown_model(tiny_runs, get_embedding_path, tmp_path):
    model = medkco.load(tiny_runs("clip"))
    pd.read_parquet(get_embedding_path(tiny_runs("clip"))).to_parquet(tmp_path / "resaved.parquet")
    (tmp_path / "text.parquet").write_text("not a table")
    for name, message in [
        ("resaved", "which model"),
        ("text", "Cannot read"),
        ("missing", "Cannot read"),
    ]:
        with pytest.raises(medkco.InputError, match=message):
            ImageIndex(model, tmp_path / f"{name}.parquet")
    model.network.image.projection.weight.data[0, 0] += 0.01
    with pytest.raises(medkco.InputError, match="another model"):
        ImageIndex(model, get_embedding_path(tiny_runs("clip")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --text or --image"),
        (["--text=a", "--image=a.png"], "either --text or --image"),
        (["--text= "], "at least one word"),
        (["--text=a", "--top=0"], "1 or more"),
        (["--text=a", "--top=500", "--sheet=sheet.png"], "at most 200"),
        (["--image=missing.png"], "no such file"),
    ],
)
def test_rejects_invalid_query(cli, tiny_run, get_embedding_path, options, message):
    result = cli("search", tiny_run, get_embedding_path(tiny_run), *options)
    assert result.status == 2
    assert message in result.err
