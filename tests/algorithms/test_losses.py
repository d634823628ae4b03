import harness
import pytest
import torch

from grpo.algorithms.advantages import ESTIMATORS
from grpo.algorithms.episodes import mini_batches
from grpo.algorithms.losses import LOSSES, clip_range, loss_terms
from grpo.models.forward.packing import Episode, pack
from grpo.spec.algorithm import Algorithm


def test_the_spec_allows_exactly_the_losses_of_the_table():
    assert set(Algorithm.model_json_schema()["properties"]["loss"]["enum"]) == set(LOSSES)
    assert set(Algorithm.model_json_schema()["properties"]["advantage"]["enum"]) == set(ESTIMATORS)


def test_an_unknown_loss_raises():
    spec = harness.spec()
    spec.algorithm.loss = "new"
    with pytest.raises(ValueError, match="there is no loss 'new'"):
        mini_batches([harness.group()], spec)
    with pytest.raises(ValueError, match="there is no loss 'new'"):
        loss_terms(
            torch.zeros(1), pack([Episode([1], [2], [0.0], 1, 1)], torch.device("cpu")), spec.algorithm
        )


@pytest.mark.parametrize(
    ("algorithm", "high"), [({}, 1.2), ({"loss": "cispo"}, 5), ({"loss": "cispo", "clipHigh": 0.5}, 1.5)]
)
def test_the_upper_clip_is_the_users_or_else_the_losss_default(algorithm, high):
    assert clip_range(Algorithm(**algorithm)) == (0.8, high)
