import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from medkco import InputError
from medkco.data.batching.vocabulary_coverage import check_label_coverage, compute_unknown_fractions


def build_tokenizer(model, pre_tokenizer):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.enable_padding(pad_id=0)  # The id of the unknown token, which must not count.
    return tokenizer


WORD_PIECE = build_tokenizer(
    models.WordPiece({"[UNK]": 0, "drusen": 1}), pre_tokenizers.BertPreTokenizer()
)
UNIGRAM = build_tokenizer(
    models.Unigram([("<unk>", 0), ("▁", -1), ("▁drusen", -1)], unk_id=0), pre_tokenizers.Metaspace()
)
BYTE_LEVEL = build_tokenizer(
    models.BPE({byte: index for index, byte in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []),
    pre_tokenizers.ByteLevel(),
)


@pytest.mark.parametrize(
    ("tokenizer", "expected"),
    [(WORD_PIECE, {1: 1, 2: 2 / 8}), (UNIGRAM, {1: 1, 2: 2 / 9}), (BYTE_LEVEL, {})],
    ids=["word-piece", "unigram-counts-spaces", "byte-level"],
)
def test_fraction_counts_characters(tokenizer, expected):
    texts = ["drusen", "黄斑出血", "drusen 左眼"]
    assert compute_unknown_fractions(tokenizer, texts) == pytest.approx(expected)


def test_labels_must_differ_in_known_tokens():
    check_label_coverage(WORD_PIECE, ["drusen", "drusen 左"])
    with pytest.raises(InputError, match="'drusen 左' and 'drusen 右' differ only"):
        check_label_coverage(WORD_PIECE, ["drusen 左", "drusen 右"])
