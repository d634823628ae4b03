"""The cluster that KUBECONFIG names, driven as a user would: with kubectl, helm and grpo."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
CHART = ROOT / "charts/grpo-operator"
SYSTEM, NAMESPACE = "grpo-e2e-system", "grpo-e2e"
CRD = "crd/grporuns.grpo.dev"
OPERATOR = "deployment/grpo-operator"
RUN_SECONDS = 240
"""How long a run may take to reach a status. Beside other tests on two cores, six pods can take 120 s to start.
Every wait must stay under the 300 s between the operator's resyncs, which would hide an event that it missed."""


def execute(*command, stdin=None, check=True):
    result = subprocess.run([*map(str, command)], input=stdin, capture_output=True, text=True, check=False)
    assert not (check and result.returncode), f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}"
    return result


def kubectl(*arguments, namespace=NAMESPACE, **options):
    return execute("kubectl", f"--namespace={namespace}", *arguments, **options)


def grpo(*arguments, **options):
    return execute(sys.executable, "-m", "grpo", *arguments, f"--namespace={NAMESPACE}", **options)


def get(*arguments, **options):
    """None if there is no such object."""
    text = kubectl("get", *arguments, "--output=json", "--ignore-not-found", **options).stdout
    return json.loads(text) if text else None


def items(*arguments, **options):
    found = get(*arguments, **options) or {"items": []}
    return {item["metadata"]["name"]: item for item in found["items"]}


def apply(document, *flags, **options):
    return kubectl("apply", "--filename=-", *flags, stdin=json.dumps(document), **options)


def restricted_namespace(name):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})


def install(chart=CHART, **values):
    values = {
        "image": {"registry": os.environ.get("E2E_REGISTRY", "localhost")},
        "podDefaults": {
            "all": {
                "resources": {"requests": {"cpu": "20m", "memory": "128Mi"}},
                "env": [{"name": "OMP_NUM_THREADS", "value": "1"}],
            }
        },
    } | values
    helm = ["helm", "upgrade", "--install", "grpo", chart, f"--namespace={SYSTEM}"]
    execute(*helm, "--values=-", stdin=json.dumps(values))
    wait_for_operator()


def wait_for_operator():
    kubectl("rollout", "status", OPERATOR, "--timeout=120s", namespace=SYSTEM)


def uninstall(check=True):
    execute("helm", "uninstall", "grpo", f"--namespace={SYSTEM}", check=check)


def eventually(probe, seconds=120):
    """The first truthy answer."""
    deadline = time.monotonic() + seconds
    while not (answer := probe()):
        assert time.monotonic() < deadline, f"still {answer!r} after {seconds} s"
        time.sleep(1)
    return answer


class Run:
    def __init__(self, name):
        self.name = name

    @property
    def status(self):
        return get("grporun", self.name).get("status", {})

    def children(self, kinds):
        return items(kinds, f"--selector=grpo.dev/run={self.name}")

    def pod_ids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.children("pods").items()}

    def events(self):
        uid = get("grporun", self.name)["metadata"]["uid"]
        return {
            event["reason"]
            for event in items("events", f"--field-selector=involvedObject.uid={uid}").values()
        }

    def wait(self, **expected):
        """The first status that has these values, or whose values pass these tests."""

        def probe():
            status = self.status
            if all(
                key in status and (want(status[key]) if callable(want) else status[key] == want)
                for key, want in expected.items()
            ):
                return status
            assert "completionTime" not in status, f"finished as {status}"
            return None

        return eventually(probe, RUN_SECONDS)

    def wait_for_progress(self):
        step = self.status.get("step", 0)
        return self.wait(state="Running", step=lambda now: now > step)

    def edit(self, check=True, **spec):
        return kubectl(
            "patch", "grporun", self.name, "--type=merge", "-p", json.dumps({"spec": spec}), check=check
        )

    def execute(self, pod, *command):
        return kubectl("exec", f"{self.name}-{pod}", "--", *command).stdout

    def download(self, folder, *flags):
        grpo("download", self.name, folder, *flags)
        return folder

    def delete(self):
        kubectl("delete", "grporun", self.name, "--ignore-not-found")


def rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]
