import os

import pytest
import scripted_model
import tiny_model
import torch
from commands import Project
from groups import Maker
from harness import Run
from hypothesis import settings

# Roles and tests share few cores, on which threads that spin for each other are slower than one.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny_model.save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def start(tmp_path):
    """Starts runs, and ends any that the test leaves behind."""
    runs = []

    def start(resource, *options, name="run", **more):
        runs.append(Run(tmp_path / name, resource, *options, **more))
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.wait()


@pytest.fixture
def maker(model, tmp_path):
    makers = []

    def maker(source="", environment=None, model=model, **changes):
        environment = {"rewards": [{"function": "r.py:f"}]} | (environment or {})
        makers.append(Maker(model, tmp_path, source, environment, **changes))
        return makers[-1]

    yield maker
    for each in makers:
        each.workload.pool.close()


@pytest.fixture(scope="session")
def silent_model(tmp_path_factory):
    """It ends every turn at once. Unlike `model`, it has a token for each character of a real template."""
    return scripted_model.save(tmp_path_factory.mktemp("model"), special=["<start>", "<end>"])


@pytest.fixture
def project(silent_model, tmp_path):
    return Project(tmp_path, silent_model)
