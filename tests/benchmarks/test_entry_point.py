"""Every benchmark starts from `python -m benchmarks`, and its data files describe valid runs."""

import argparse
import subprocess
import sys

import pytest
from benchmarks import versus_trl
from benchmarks.__main__ import BENCHMARKS, main
from benchmarks.catalog import CASES, PEERS, WORKLOADS, load_cases
from benchmarks.common import REPOSITORY

from grpo.spec import load_run


def test_listing_the_benchmarks_imports_neither_torch_nor_vllm():
    command = [sys.executable, "-X", "importtime", "-m", "benchmarks", "--help"]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert all(name in result.stdout and line in result.stdout for name, line in BENCHMARKS.items())
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported and not imported & {"torch", "vllm"}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_answers_help(name, capsys):
    with pytest.raises(SystemExit) as ended:
        main([name, "--help"])
    if ended.value.code == f"{name} needs the module vllm, which is not installed":
        pytest.skip("needs vLLM")
    assert ended.value.code == 0
    assert f"usage: python -m benchmarks {name}" in capsys.readouterr().out


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("case", CASES)
def test_each_workload_is_a_valid_run_in_each_case(workload, case, tmp_path):
    versus_trl.add_options(parser := argparse.ArgumentParser())
    args = parser.parse_args(["--model=some/model", "--data=rows.jsonl", f"--output={tmp_path / 'new'}"])
    spec = load_run(WORKLOADS[workload], versus_trl.overrides_of(CASES[case], args.data, args)).spec
    assert (spec.model.name, spec.training.steps) == ("some/model", args.steps + versus_trl.SPARE_BATCHES)
    files = [each.function.partition(":")[0] for each in spec.environments[0].rewards if each.function]
    assert all(file in spec.files or (WORKLOADS[workload].parent / file).exists() for file in files)


def test_no_peer_has_the_name_of_one_of_our_cases():
    assert not PEERS.keys() & load_cases("cases.yaml", is_peer=False).keys()
