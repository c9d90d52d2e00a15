import torch

from medkco.captioning.baselines import Baselines


def test_most_common_caption_ignores_case_and_punctuation():
    captions = ["Edema", "Edema", "No finding.", "no finding", "NO FINDING!"]
    assert Baselines(captions, torch.eye(5)).find_most_common_caption() == "No finding."


def test_returns_the_caption_of_the_nearest_embedding():
    queries = torch.tensor([[0.0, 0.6, 0.8], [0.8, 0.6, 0.0]])
    assert Baselines(["a", "b", "c"], torch.eye(3)).find_nearest_captions(queries) == ["c", "a"]
