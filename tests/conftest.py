import pytest
import tiny_model
from harness import Run
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny_model.save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def start(tmp_path):
    """Starts runs, and ends any that the test leaves behind."""
    runs = []

    def start(resource, *options, name="run", command="run"):
        runs.append(Run(tmp_path / name, resource, *options, command=command))
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.wait()
