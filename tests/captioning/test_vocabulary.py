import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medkco.captioning.vocabulary import (
    collapse_whitespace,
    load_public_words,
    set_max_tokens,
    train_tokenizer,
)
from medkco.knowledge.pack import Label, Pack

PUBLIC_WORDS = load_public_words(Pack())


def train_tokenizer_with_signature(signature):
    reports = [f"Small pleural effusion, grade {grade}. {signature}" for grade in range(20)]
    return train_tokenizer(pd.Series(reports), range(len(reports)), PUBLIC_WORDS)


@pytest.mark.parametrize(
    "signature", ["John Smith", "john smith", "JOHN SMITH", "Quixby", "Müller", "Иванов", "王小明"]
)
def test_name_in_every_report_does_not_affect_the_tokenizer(signature):
    assert (
        train_tokenizer_with_signature(signature).to_str()
        == train_tokenizer_with_signature("").to_str()
    )


def test_public_words_are_single_tokens(capsys):
    tokenizer = train_tokenizer_with_signature("Quixby")
    assert len(tokenizer.encode("Small pleural effusion without pneumothorax").ids) == 5
    assert capsys.readouterr().err == ""


def test_public_words_include_pack_labels_but_not_the_credit():
    label = Label(stage=1, spellings=["Ödem"], descriptions=["a strawberry tongue"])
    words = load_public_words(Pack(credit="Jane Quixby", labels={"glossitis": label}))
    assert words - PUBLIC_WORDS == {"ödem", "strawberry", "tongue", "glossitis"}


def test_warns_if_most_words_are_not_public(capsys):
    train_tokenizer(pd.Series(["Kein Nachweis eines Ergusses."]), [0], PUBLIC_WORDS)
    assert "vocabulary=reports" in capsys.readouterr().err


def test_unrestricted_vocabulary_includes_common_words_and_excludes_rare_words():
    reports = [f"Effusion, seen in 2019, grade {grade}." for grade in range(3)]
    reports += [f"Mrs Quixby, visit {visit}." for visit in range(5)]
    reports += ["Signed Zwolak."] * 4
    tokenizer = train_tokenizer(pd.Series(reports), [1, 2, 3, *[4] * 5, 5, 6, 7, 8], None)
    assert tokenizer.encode("Effusion seen").tokens == [" Effusion", " seen"]
    tokenizer_json = tokenizer.to_str()
    assert not any(substring in tokenizer_json for substring in ("Qu", "xb", "Zw", "lak", '"2019'))


@pytest.mark.parametrize("allowed_words", [None, {"ab"}])
@given(st.lists(st.text("abÄß左 \n\t.-2<>", min_size=1).map(str.strip), min_size=1, max_size=8))
def test_round_trips_training_reports(allowed_words, reports):
    tokenizer = train_tokenizer(pd.Series(reports), range(len(reports)), allowed_words)
    for report in reports:
        assert tokenizer.decode(tokenizer.encode(report).ids).strip() == collapse_whitespace(report)


def test_prints_the_fraction_of_truncated_reports(capsys):
    reports = pd.Series(["a", "a a", "a a a", "a a a a a a"])
    tokenizer = train_tokenizer(reports, range(4), {"a"})
    set_max_tokens(tokenizer, reports, 4)
    assert len(tokenizer.encode(reports[3]).ids) == 4
    assert "25.0% of the reports are truncated to 4 tokens" in capsys.readouterr().err
