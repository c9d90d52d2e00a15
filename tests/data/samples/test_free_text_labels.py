"""Tests of the conversion of unknown labels to captions."""

import pandas as pd

from medkco import read_manifest
from medkco.data.samples.free_text_labels import move_unknown_labels_to_captions
from medkco.knowledge.pack import Pack


def test_moves_only_unknown_labels():
    table = {
        "image": [*"abc"],
        "labels": ["Drusen;seen at follow-up.", "streaks", "drusen"],
        "negative": ["", "drusen;pit", ""],
        "caption": ["Left eye.", "", ""],
    }
    pack = Pack(labels={"drusen": {"stage": 1}})
    rows = move_unknown_labels_to_captions(read_manifest(pd.DataFrame(table)), pack)
    assert rows[["labels", "negative", "caption"]].to_numpy().tolist() == [
        ["Drusen", "", "Left eye. seen at follow-up."],
        ["", "drusen", "streaks. no pit."],
        ["drusen", "", ""],
    ]
