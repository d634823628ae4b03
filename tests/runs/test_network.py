"""A run whose pods are network namespaces with only IPv6 addresses. The test takes the operator's part."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from harness import REWARDS, document, until
from namespaces import Network, needs_namespaces

from grpo.spec import parse_run
from grpo.spec.plan import PORTS, Exit, Role, Variable, plan

pytestmark = [pytest.mark.slow, needs_namespaces]

GATED_REWARDS = (
    REWARDS
    + """

def gated(completions, trainer_state, **columns):
    import os, time

    while trainer_state.global_step >= 2 and not os.path.exists(os.environ["GATE"]):
        time.sleep(0.05)
    return digits(completions)
"""
)


class Pods:
    def __init__(self, network, folder, resource):
        self._network, self._folder, self.output = network, folder, folder / "out"
        self.plan = plan(parse_run(resource).spec)
        self.hosts, self.processes = {}, {}
        (folder / "run.yaml").write_text(yaml.safe_dump(resource))
        for pod in self.plan.pods:
            self.start(pod.name)

    def start(self, name):
        pod = next(each for each in self.plan.pods if each.name == name)
        host = self.hosts[name] = self._network.add(name)
        state = self._folder / host.address
        state.mkdir()
        variables = {
            Variable.SPEC: self._folder / "run.yaml",
            Variable.ROLLOUT_URL: f"http://[{self.hosts['rollout'].address}]:{PORTS[Role.ROLLOUT]}",
            Variable.TOKEN: "secret",
            Variable.HOST: host.address,
            Variable.STATE: state,
            Variable.OUTPUT: self.output,
            Variable.RANK: pod.first_rank,
            "GATE": self._folder / "gate",
        }
        self.processes[name] = host.start(
            *(Path(sys.executable).with_name("grpo"), "role", *pod.roles),
            variables={key: str(value) for key, value in variables.items()},
            log=self._folder / f"{name}.log",
        )

    def wait_for(self, condition, what):
        until(lambda: condition() or any(each.poll() is not None for each in self.processes.values()), what)
        assert condition(), self.logs()

    def logs(self):
        return "".join(f"\n{log.name}:\n{log.read_text()[-3000:]}" for log in self._folder.glob("*.log"))


def test_a_run_on_ipv6_only_pods_outlives_a_trainer_node_that_vanishes(model, tmp_path):
    resource = document(
        model,
        environment={"rewards": [{"function": "rewards.py:gated"}], "evalDataset": None},
        files={"rewards.py": GATED_REWARDS},
        training={"steps": 4, "nodes": 2},
        checkpoint={"everySteps": 2},
        watchdog={"silenceSeconds": 4},
    )
    with Network(tmp_path) as network:
        pods = Pods(network, tmp_path, resource)
        assert pods.plan.sync_mode == "nccl"
        pods.wait_for((pods.output / "checkpoints/step_2").exists, "the first checkpoint")

        # The first rank now goes into a collective with the lost one, which itself sits idle.
        pods.hosts["trainer-1"].vanish()
        (tmp_path / "gate").touch()
        for name in ("trainer", "trainer-1"):
            assert pods.processes[name].wait(timeout=60) == Exit.REGROUP, pods.logs()

        for name in ("trainer", "trainer-1"):
            pods.start(name)
        pods.wait_for(lambda: pods.processes["trainer"].poll() == Exit.DONE, "the run to complete")
    metrics = [json.loads(line) for line in (pods.output / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in metrics] == [1, 2, 3, 4]
    assert max(row["logprob_diff"] for row in metrics) < 1e-4
    assert (pods.output / "final_model/config.json").exists()
