"""The operator's own process, in a network namespace, beside an API server that has no runs."""

import json
import sys

import pytest
from namespaces import Network, needs_namespaces

API_SERVER = """
import asyncio
from aiohttp import web

async def answer(request):
    if "watch" in request.query:
        await asyncio.Event().wait()
    return web.json_response({"items": [], "versions": [], "groups": [], "metadata": {}})

app = web.Application()
app.router.add_get("/{path:.*}", answer)
web.run_app(app, host="::", port=6443)
"""
CALLER = """
import sys, time, urllib.request

for url in sys.argv[1:]:
    for _ in range(600):
        try:
            print(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status)
            break
        except OSError:
            time.sleep(0.05)
"""


@pytest.mark.slow
@needs_namespaces
def test_the_operators_probe_and_metrics_answer_on_an_ipv6_only_pod(tmp_path):
    log, config = tmp_path / "log", tmp_path / "kubeconfig"
    with Network(tmp_path) as network:
        node, pod = network.add("node"), network.add("operator")
        server = f"http://[{node.address}]:6443"
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": {"server": server}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "current-context": "test",
        }
        config.write_text(json.dumps(kubeconfig))
        node.start(sys.executable, "-c", API_SERVER, variables={}, log=log)
        node.run(sys.executable, "-c", CALLER, server)
        variables = {"KUBECONFIG": str(config), "POD_IP": pod.address}
        pod.start(
            "env",
            "-u",
            "KUBERNETES_SERVICE_HOST",
            sys.executable,
            "-m",
            "grpo_operator",
            variables=variables,
            log=log,
        )
        urls = [f"http://[{pod.address}]:{rest}" for rest in ("8080/healthz", "8081/metrics")]
        assert node.run(sys.executable, "-c", CALLER, *urls).split() == ["200", "200"], log.read_text()
