"""The chart: its rights, its roles, and what uninstalling leaves."""

import pytest
from cluster import (
    CHART,
    CRD,
    NAMESPACE,
    OPERATOR,
    SYSTEM,
    eventually,
    execute,
    get,
    install,
    items,
    kubectl,
    uninstall,
)
from specs import ABSENT_IMAGE

ACCOUNT = f"system:serviceaccount:{SYSTEM}:grpo-operator"


def may(user, *action, namespace=NAMESPACE):
    return kubectl("auth", "can-i", *action, f"--as={user}", namespace=namespace, check=False).returncode == 0


@pytest.fixture
def reinstalled():
    yield
    install()


def test_the_operator_has_only_the_rights_that_it_uses():
    assert may(ACCOUNT, "create", "pods")
    for action in (
        "list secrets",
        "create pods --subresource=exec",
        "update grporuns",
        "create rolebindings",
        "get nodes",
    ):
        assert not may(ACCOUNT, *action.split())


def test_the_user_roles():
    kubectl("create", "rolebinding", "watcher", "--clusterrole=view", "--user=watcher")
    kubectl("create", "rolebinding", "author", "--clusterrole=grpo-operator-editor", "--user=author")
    eventually(lambda: may("watcher", "list", "grporuns") and may("author", "create", "grporuns"))
    assert not may("watcher", "create", "grporuns")
    assert not may("author", "patch", "grporuns", "--subresource=status")


def test_a_misspelt_value_is_refused():
    result = execute("helm", "template", CHART, "--set=watchNamespace=a", check=False)
    assert result.returncode and "watchNamespace" in result.stderr


def test_named_namespaces_and_then_uninstall(start, reinstalled):
    install(watchNamespaces=[NAMESPACE])
    assert not may(ACCOUNT, "create", "pods", namespace="default")
    run = start("scoped", pods=ABSENT_IMAGE)
    run.wait(reason="ImagePullFailed")

    uninstall()
    eventually(lambda: not items("pods", namespace=SYSTEM))
    assert not get(OPERATOR, namespace=SYSTEM) and not may(ACCOUNT, "create", "pods")
    assert get(CRD) and len(run.pod_ids()) == 4
    # No finalizer waits for the operator.
    kubectl("delete", "grporun/scoped", "--cascade=foreground", "--timeout=60s")
    assert not run.pod_ids()
