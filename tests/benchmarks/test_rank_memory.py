"""The `rank-memory` benchmark, rehearsed on the CPU."""

import json
import subprocess
import sys

import pytest
from benchmarks.common import REPOSITORY
from benchmarks.rank_memory import CASES, spec_of
from transformers import AutoConfig

from grpo.models.sizing.memory import GIB, Estimator
from grpo.models.sizing.shape import Shape


@pytest.mark.slow
def test_the_first_rank_trains_on_full_micro_batches_beside_ranks_that_do_not_exist():
    command = [sys.executable, "-m", "benchmarks", "rank-memory", "--cases", "tiny"]
    result = json.loads(subprocess.check_output(command, cwd=REPOSITORY))
    assert (result["ranks"], result["gpu"]) == (4, None)
    assert result["trained_tokens"] == pytest.approx(2 * 8 * 60, rel=0.01)
    assert 0 < result["host"]["peak"] < result["host"]["estimate"]


@pytest.mark.parametrize(("name", "billions"), [("32b", 32.8), ("70b", 70.6)])
def test_each_case_has_its_published_size_and_should_fit_one_card(name, billions):
    shape = Shape.of(AutoConfig.for_model(**CASES[name]["config"]))
    assert round(shape.parameters / 1e9, 1) == billions
    assert Estimator(shape, 8192, 78 * GIB).fits(spec_of(CASES[name]["training"], []))
