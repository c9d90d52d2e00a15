"""Tests of row selection with `where`."""

from pathlib import Path

import pandas as pd
import pytest

from medkco import InputError, read_manifest

TABLE = pd.DataFrame(
    {
        "image": [*"abcd"],
        "Finding": ["edema|mass", "Mass", "", "Crohn's disease"],
        "View Position": ["PA", "ap", "PA", ""],
        "site": ["north", "south", "east, upper", "ear and nose"],
        "age in years": ["9", "10.0", "61,5", "NA"],
        "date": ["2023-12-31", "2024/1/2", "20240131", "2024-02-01 10:30"],
        "mrn": ["007", "7", "8", "9"],
        "split": ["training", "valid", "test", "test"],
    }
)


def select_images(where, sources=TABLE):
    rows = read_manifest(sources, columns={"labels": "Finding"}, where=where)
    return "".join(Path(path).name for path in rows["image"])


@pytest.mark.parametrize(
    ("where", "expected_images"),
    [
        ("View Position == PA", "ac"),
        ("view_position=AP", "b"),
        ("`View Position` != 'PA'", "bd"),
        ('view position == ""', "d"),
        ("site in north,south", "ab"),
        ("site IN ['north', \"east, upper\"]", "ac"),
        ("site not in (north, south)", "cd"),
        ("site == 'ear and nose'", "d"),
        ("site contains OUTH", "b"),
        ("site not contains th", "cd"),
        ("age in years >= 10", "bc"),
        ("age in years == 10", "b"),
        ("age in years < 61.6 and age in years > 9", "bc"),
        ("date >= 2024-01-02 & date <= 2024-01-31", "bc"),
        ("labels == mass", "ab"),
        ("finding != edema", "bcd"),
        ("labels == Crohn's disease", "d"),
        ("labels == ''", "c"),
        ("patient == 7", "b"),
        ("split == validation", "b"),
        ("image in a,d", "ad"),
        (["view position == PA", "split != test"], "a"),
        ([], "abcd"),
    ],
)
def test_selects_rows(where, expected_images):
    assert select_images(where) == expected_images


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("site", "no operator"),
        ("", "no operator"),
        ("print('x')", "no operator"),
        ("site ==", "a value is missing"),
        ("site => north", "'=>' is unexpected"),
        ("site == north,south", "takes one value"),
        ("site == north or site == south", "`or` is not supported"),
        ("site == 'north", "quotation marks"),
        ("site < north", "needs a number"),
        ("site < 3", "row 0: --where cannot compare 'north'"),
        ("sight == north", "no column 'sight'.*Did you mean 'site'"),
        ("site == nort", "selects 0 of 4 rows. No row has 'nort' in 'site'.*'north'"),
    ],
)
def test_rejects_condition(where, message):
    with pytest.raises(InputError, match=message):
        select_images(where)


def test_one_of_several_manifests_may_have_no_match():
    assert select_images("site == north", [TABLE[1:], TABLE]) == "a"
    with pytest.raises(InputError, match="selects no row"):
        select_images("site == west", [TABLE, TABLE])


def test_columns_are_detected_before_rows_are_selected():
    table = pd.DataFrame({"image": [*"ab"], "Set": ["train", "val"], "site": ["n1", "s1"]})
    rows = read_manifest(table, where="site == s1")
    assert rows[["split", "row"]].to_numpy().tolist() == [["val", 1]]
