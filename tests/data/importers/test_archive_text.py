"""Tests of date parsing and redaction for report tables."""

import pytest

from medkco.data.importers.archive.dates import parse_date
from medkco.data.importers.archive.redaction import redact_captions


@pytest.mark.parametrize(
    "text",
    [
        *("2024-03-05", "2024/3/5", "2024.03.05", "20240305", "20240305143000", "20240305.0"),
        *("2024-03-05 00:00:00", "2024-03-05T23:30:00+01:00", "2024年3月5日", "45356", "45356.6"),
        *("5 Mar 2024", "05-MAR-24", "05MAR2024:14:30:00", "5th of March, 2024"),
        *("March 5, 2024 2:30 PM", "Tue, Mar 5 2024"),
        *("05-MAR-24 10.30.00.000000 AM", "2024-03-05 1030", "20240305 10.30", "5 Mar 2024 9 pm"),
        *("2024-03-05T103000Z", "March 5, 2024 at 10h30"),
    ],
)
def test_parses_dates_that_have_one_reading(text):
    assert parse_date(text) == ("2024-03-05",) * 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5/3/2024 9:05", ("2024-03-05", "2024-05-03", "")),
        ("05/03/2024 10.30", ("2024-03-05", "2024-05-03", "")),
        ("05 03 2024", ("2024-03-05", "2024-05-03", "")),
        ("05032024", ("2024-03-05", "2024-05-03", "")),
        ("25.03.24", ("2024-03-25", "", "2025-03-24")),
        *((text, ("", "", "")) for text in ("", "unknown", "2024", "March 2024", "2024-02-30")),
    ],
)
def test_gives_the_reading_in_each_order(text, expected):
    assert parse_date(text) == expected


@pytest.mark.parametrize(
    ("caption", "name", "expected"),
    [
        ("Ann Müller has a mass.", "MÜLLER^ANN", "has a mass."),
        ("MÜLLER's mass is stable.", "Müller, Ann", "mass is stable."),
        ("Told Dr. B. Wu and Mrs Lee.", "", "Told and."),
        ("Small mass in Ann Small.", "SMALL^ANN", "Small mass in."),
        ("Born 03/17/60, stable since 03/17/20.", "", "Born, stable since 03/17/20."),
        ("Born March 17, 1960. MR Angiography.", "", "Born. MR Angiography."),
        ("Aged 64 born 17th of March 1960 (17MAR1960).", "", "Aged 64 born ()."),
        ("José García has edema.", "GARCIA^JOSE", "has edema."),
        ("Jose\N{COMBINING ACUTE ACCENT} Mueller has edema.", "MÜLLER^JOSE", "has edema."),
        ("DISCUSSED WITH DR. WU. DR. LEE WAS NOTIFIED.", "", "DISCUSSED WITH. WAS NOTIFIED."),
        ("Seen with DR. B. WU today.", "", "Seen with today."),
    ],
)
def test_removes_names_and_the_birth_date(caption, name, expected):
    captions = redact_captions([caption, "A small mass."], [name, ""], ["1960-03-17", ""])
    assert captions == [expected, "A small mass."]


@pytest.mark.parametrize(
    "caption",
    [
        "No DR. Glaucoma is suspected.",
        "EDEMA DUE TO DR. HARD EXUDATES ARE PRESENT.",
        "Normal on MRS. Choline is low.",
    ],
)
def test_keeps_an_abbreviation_that_resembles_a_title(caption):
    assert redact_captions([caption], [""], [""]) == [caption]
