"""The panels that need a GPU, against metrics that were captured on one."""

import itertools
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cluster import NAMESPACE, eventually
from scraping import job, monitoring, prometheus, queries_of


@contextmanager
def replayed(role):
    """Gives an address that answers with the role's first scrape once, and then with its later one."""
    first, later = (Path(__file__).parent / f"gpu_metrics/{role}.prom").read_bytes().split(b"# Later\n")
    scrapes = itertools.chain([first], itertools.repeat(later))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(next(scrapes))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_each_gpu_panel_of_a_run_has_data(tmp_path):
    (_, of_runs), panels = monitoring()
    labels = {"namespace": NAMESPACE, "pod": "w1-trainer", "__meta_kubernetes_pod_label_grpo_dev_run": "w1"}
    with ExitStack() as stack:
        jobs = [
            job(endpoint, stack.enter_context(replayed(endpoint["port"])), labels)
            for endpoint in of_runs["spec"]["podMetricsEndpoints"]
            if endpoint["port"] in ("trainer", "inference")
        ]
        query = stack.enter_context(prometheus(tmp_path, jobs))
        eventually(lambda: len(query("count_over_time(up[1m]) > 2")) == 2)
        values = {
            panel["title"]: sorted(float(each["value"][1]) for each in query(text))
            for panel in panels
            for text in queries_of(panel, "w1")
            if "description" in panel and "DCGM" not in text
        }
    [share] = values.pop("Share of the trainer's peak FLOP/s")
    assert share > 0  # the replay has another pace than the run
    assert values == {
        "GPU memory": pytest.approx([8.8e9, 38.5e9], rel=0.01),
        "vLLM's key-value cache": pytest.approx([0.25], rel=0.01),
    }
