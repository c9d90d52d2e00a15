import numpy as np
import pandas as pd
from sample_images import save_nifti

import medkco

PACK = """
image: {windows: [brain, soft tissue, bone]}
labels: {normal: {stage: 1}, hemorrhage: {stage: 1}}
"""


def test_trains_and_predicts_on_ct_volumes(tiny_settings, tmp_path):
    rng = np.random.default_rng(0)
    volumes = rng.integers(-1000, 1000, (8, 16, 16, 4), np.int16)
    volumes[..., 0] = -1000  # Blank slices are equal in all volumes, but are not leaks.
    paths = [save_nifti(tmp_path / f"{i}.nii.gz", voxels) for i, voxels in enumerate(volumes)]
    labels, splits = ["normal", "hemorrhage"], ["train"] * 6 + ["test"] * 2
    manifest = pd.DataFrame({"image": map(str, paths), "labels": labels * 4, "split": splits})
    (tmp_path / "ct.yaml").write_text(PACK)
    run_directory, settings = tmp_path / "run", tiny_settings | {"steps": 2}
    medkco.train(manifest, tmp_path / "ct.yaml", out=run_directory, settings=settings)

    model = medkco.load(run_directory)
    windowed_slices = [
        medkco.read_image(paths[0], index, windows=["brain", "soft tissue", "bone"])
        for index in range(4)
    ]
    expected = model.embed_images(windowed_slices)
    np.testing.assert_allclose(model.embed_images(manifest[:1]), expected, atol=1e-5)
    assert medkco.evaluate(run_directory, manifest).images == 8
    assert len(medkco.predict(model, manifest, labels, per="study")) == 8
