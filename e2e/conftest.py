import pytest
import tiny_model
from cluster import (
    CRD,
    NAMESPACE,
    OPERATOR,
    SYSTEM,
    Run,
    apply,
    get,
    install,
    kubectl,
    restricted_namespace,
    uninstall,
)
from specs import document


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny_model.save(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session", autouse=True)
def installation(model_folder):
    if get(CRD):
        pytest.exit(
            "this cluster has GRPORuns of its own, which these tests would remove; use an empty one", 1
        )
    try:
        restricted_namespace(SYSTEM)
        restricted_namespace(NAMESPACE)
        install()
        kubectl("create", "configmap", "tiny-model", f"--from-file={model_folder}")
        yield
    finally:
        uninstall(check=False)
        kubectl("delete", CRD, f"namespace/{SYSTEM}", f"namespace/{NAMESPACE}", "--ignore-not-found")


@pytest.fixture
def start():
    """Applies a run, and deletes it after the test."""
    runs = []

    def start(name, **changes):
        apply(document(name, **changes))
        runs.append(Run(name))
        return runs[-1]

    yield start
    for run in runs:
        run.delete()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        for arguments, namespace in [
            (["get", "grporuns,pods,pvc", "--output=wide"], NAMESPACE),
            (["logs", "--selector=grpo.dev/run", "--prefix", "--tail=15", "--ignore-errors"], NAMESPACE),
            (["logs", OPERATOR, "--tail=30"], SYSTEM),
        ]:
            report.sections.append(
                (" ".join(arguments), kubectl(*arguments, namespace=namespace, check=False).stdout)
            )
    return report
