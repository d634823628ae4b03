import harness
import pytest

from grpo.spec import SpecError, hints


@pytest.mark.parametrize(
    ("changes", "hint"),
    [
        ({"training": {"lr": 1e-6}}, "spec.training.learningRate"),
        ({"lr": 1e-6}, "spec.training.learningRate"),
        ({"training": {"num_generations": 4}}, "spec.sampling.groupSize"),
        ({"sampling": {"numGenerations": 4}}, "spec.sampling.groupSize"),
        ({"algorithm": {"beta": 0.1}}, "spec.algorithm.klCoef"),
        ({"training": {"lora": {"r": 8}}}, "spec.training.lora.rank"),
        ({"training": {"learning_rate": 1}}, "did you mean learningRate?"),
        ({"training": {"stpes": 1}}, "did you mean steps?"),
        ({"training": {"group_size": 4}}, "did you mean spec.sampling.groupSize?"),
    ],
)
def test_an_unknown_field_leads_to_ours(changes, hint):
    with pytest.raises(SpecError) as error:
        harness.spec(**changes)
    assert str(error.value).endswith(hint)


def test_every_hint_leads_to_a_field():
    fields = {path for paths in hints._paths().values() for path in paths}
    assert {f"spec.{path}" for path in hints.OTHER_NAMES} <= fields
