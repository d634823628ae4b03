"""Writes the chart's two Grafana dashboards: `python monitoring/dashboards.py FOLDER`."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from grafana_foundation_sdk.builders import dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as models

SOURCE = models.DataSourceRef(type_val="prometheus", uid="${source}")
NEEDS_GPU = "Has data only with GPUs."

RUN = 'namespace="$namespace", run="$run"'
RATE = "[$__rate_interval]"


class Panel(NamedTuple):
    title: str
    unit: str
    queries: dict[str, str]
    """The PromQL query for each legend. `RUN` and `RATE` in a query are replaced by the constants above."""
    needs_gpu: bool = False


def latest(title: str, metric: str, unit: str = "none") -> Panel:
    return Panel(title, unit, {title: f"max({metric}{{RUN}})"})


def dcgm(title: str, unit: str, metric: str) -> Panel:
    """Returns a panel for a metric of NVIDIA's DCGM exporter, limited to the pods of runs.

    Prometheus renames the exporter's `pod` label to `exported_pod` unless it honours labels, so both are matched.
    """
    relabelled = f'label_replace({metric}{{exported_pod!=""}}, "pod", "$1", "exported_pod", "(.+)")'
    ours = "on (pod) max by (pod) (grpo_host_memory_bytes)"
    return Panel(
        title,
        unit,
        {"{{pod}} GPU {{gpu}}": f'({relabelled} or {metric}{{exported_pod=""}}) and {ours}'},
        True,
    )


def sync_quantile(share: float) -> str:
    return f"histogram_quantile({share}, sum by (le, mode) (rate(grpo_sync_seconds_bucket{{RUN}}RATE)))"


ONE_RUN = {
    "Learning": [
        Panel("Reward", "none", {"{{environment}}": "max by (environment) (grpo_environment_reward{RUN})"}),
        Panel(
            "Evaluation", "none", {"{{environment}}": "max by (environment) (grpo_evaluation_reward{RUN})"}
        ),
        Panel(
            "Reward by function",
            "none",
            {"{{environment}} {{function}}": "max by (environment, function) (grpo_function_reward{RUN})"},
        ),
        latest("Loss", "grpo_loss"),
        latest("Gradient norm", "grpo_gradient_norm"),
        latest("Entropy", "grpo_entropy"),
        latest("KL", "grpo_kl"),
        latest("KL from the teacher", "grpo_teacher_kl"),
        latest("Value loss", "grpo_value_loss"),
        latest("Explained variance", "grpo_explained_variance_ratio"),
        latest("Completion length", "grpo_completion_length_tokens"),
        Panel(
            "What teaches nothing",
            "percentunit",
            {
                "groups without spread": "max(grpo_no_spread_ratio{RUN})",
                "truncated samples": "max(grpo_truncated_ratio{RUN})",
                "clipped tokens": "max(grpo_clipped_ratio{RUN})",
            },
        ),
    ],
    "Speed": [
        Panel(
            "Tokens a second",
            "short",
            {
                "generated": "sum(rate(grpo_generated_tokens_total{RUN}RATE))",
                "trained": "sum(rate(grpo_trained_tokens_total{RUN}RATE))",
            },
        ),
        Panel(
            "A step's time",
            "s",
            {
                "{{phase}}": "sum by (phase) (rate(grpo_step_seconds_total{RUN}RATE))"
                " / scalar(sum(rate(grpo_steps_total{RUN}RATE)))"
            },
        ),
        Panel(
            "Time spent waiting",
            "percentunit",
            {"{{role}}": 'avg by (role) (rate(grpo_wait_seconds_total{RUN, role!="rollout"}RATE))'},
        ),
        Panel("Groups of the steps ahead", "none", {"{{state}}": "max by (state) (grpo_queue_groups{RUN})"}),
        latest("Step", "grpo_step"),
        Panel(
            "Share of the trainer's peak FLOP/s",
            "percentunit",
            {
                "trainer": "sum(rate(grpo_trainer_flops_total{RUN}RATE)) / (max(grpo_trainer_peak_flops{RUN}) > 0)"
            },
            True,
        ),
    ],
    "Weight sync": [
        Panel(
            "Sync latency", "s", {"{{mode}} median": sync_quantile(0.5), "{{mode}} 95%": sync_quantile(0.95)}
        ),
        Panel("Weights sent", "Bps", {"{{mode}}": "sum by (mode) (rate(grpo_sync_bytes_total{RUN}RATE))"}),
        Panel("Failed proofs", "none", {"failed": "sum(grpo_sync_failed_proofs_total{RUN})"}),
        Panel(
            "Each replica's version", "none", {"{{replica}}": "max by (replica) (grpo_replica_version{RUN})"}
        ),
        latest("Logprob gap", "grpo_logprob_diff"),
        latest("Staleness", "grpo_staleness_steps"),
    ],
    "Memory": [
        Panel("Host memory", "bytes", {"{{pod}} {{role}}": "grpo_host_memory_bytes{RUN}"}),
        Panel("GPU memory", "bytes", {"{{pod}} {{role}}": "grpo_gpu_memory_bytes{RUN}"}, True),
        Panel("vLLM's key-value cache", "percentunit", {"{{pod}}": "vllm:kv_cache_usage_perc{RUN}"}, True),
    ],
}

BY_RUN = "{{namespace}}/{{run}}"
ALL_RUNS = {
    "Runs": [
        Panel("Runs by state", "none", {"{{state}}": "sum by (state) (grpo_run_state)"}),
        Panel("Reward", "none", {BY_RUN: "max by (namespace, run) (grpo_reward)"}),
        Panel(
            "Tokens trained a second",
            "short",
            {BY_RUN: "sum by (namespace, run) (rate(grpo_trained_tokens_totalRATE))"},
        ),
        Panel("Restarts", "none", {BY_RUN: "max by (namespace, run) (grpo_run_restarts)"}),
        Panel("Alarms", "none", {BY_RUN + " {{type}}": "max by (namespace, run, type) (grpo_alarm)"}),
        Panel(
            "The operator's passes a second",
            "none",
            {
                "all": "sum(rate(grpo_operator_reconcile_seconds_countRATE))",
                "failed": "sum(rate(grpo_operator_reconcile_errors_totalRATE))",
            },
        ),
    ],
    "GPUs": [
        Panel("GPUs asked for", "none", {BY_RUN: "max by (namespace, run) (grpo_run_gpus)"}),
        dcgm("Utilization", "percent", "DCGM_FI_DEV_GPU_UTIL"),
        dcgm("Memory in use", "mbytes", "DCGM_FI_DEV_FB_USED"),
    ],
}


def choice(name: str, selector: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).datasource(SOURCE).query(f"label_values({selector}, {name})")
    return variable.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)


def build(uid: str, title: str, rows: dict[str, list[Panel]], *variables: dashboard.QueryVariable) -> str:
    board = dashboard.Dashboard(title).uid(uid).tags(["grpo"]).refresh("30s").time("now-3h", "now")
    for variable in (dashboard.DatasourceVariable("source").type("prometheus"), *variables):
        board.with_variable(variable)
    for heading, panels in rows.items():
        board.with_row(dashboard.Row(heading))
        for panel in panels:
            drawn = (
                timeseries.Panel().title(panel.title).unit(panel.unit).datasource(SOURCE).span(8).height(8)
            )
            for name, (legend, query) in zip("ABC", panel.queries.items(), strict=False):
                expression = query.replace("RUN", RUN).replace("RATE", RATE)
                drawn.with_target(prometheus.Dataquery().ref_id(name).expr(expression).legend_format(legend))
            board.with_panel(drawn.description(NEEDS_GPU) if panel.needs_gpu else drawn)
    return json.dumps(board.build(), cls=JSONEncoder, indent=1, sort_keys=True) + "\n"


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    choices = choice("namespace", "grpo_step"), choice("run", 'grpo_step{namespace="$namespace"}')
    (folder / "grpo-run.json").write_text(build("grpo-run", "GRPO / One run", ONE_RUN, *choices))
    (folder / "grpo-runs.json").write_text(build("grpo-runs", "GRPO / All runs", ALL_RUNS))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
