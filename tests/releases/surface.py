"""Prints as JSON what programs can rely on in the `grpo` that Python finds: `python surface.py CHECKOUT`.

Each section maps a name to facts about it. `accepts` lists the forms that a value may take, each with its
bounds in JSON Schema's words. This needs a process of its own, because it fills Prometheus's registries.
"""

import importlib
import inspect
import json
import pkgutil
import sys
import tempfile
from pathlib import Path

import prometheus_client
import typer
import yaml
from pydantic import TypeAdapter

PUBLIC_PYTHON = {
    "grpo.agent": ["Environment", "Prompt", "Step"],
    "grpo.spec": ["RunSpec", "SpecError", "load_run"],
}
BOUNDS = {
    *("type", "enum", "pattern", "format", "multipleOf", "uniqueItems"),
    *("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"),
    *("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"),
}


def import_everything(checkout):
    """Metrics are registered on import. Modules that need vLLM are left out where it is not installed."""
    for package in map(importlib.import_module, ("grpo", "grpo_operator")):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            try:
                if not found.name.endswith("__main__"):
                    module = importlib.import_module(found.name)
                    assert Path(module.__file__).is_relative_to(checkout), f"{module} is not in {checkout}"
            except ModuleNotFoundError as error:
                if error.name != "vllm":
                    raise


def internal(ending):
    """Internal modules move between releases, so they are found by the end of their name."""
    [name] = (name for name in sys.modules if name.startswith("grpo.") and name.endswith(f".{ending}"))
    return sys.modules[name]


def forms(node, root):
    """A schema's alternatives, with references resolved."""
    if "$ref" in node:
        target = root
        for part in node["$ref"].split("/")[1:]:
            target = target[part]
        return forms(target, root)
    if "anyOf" in node:
        return [form for option in node["anyOf"] for form in forms(option, root)]
    if isinstance(node.get("type"), list):
        return [node | {"type": each} for each in node["type"]]
    return [node | {"enum": [node["const"]]} if "const" in node else node]


def fields(path, node, root=None, required=False):
    """A JSON Schema as one entry for each field, item and mapping value."""
    root = root or node
    options = forms(node, root)
    facts = {"accepts": [{key: form[key] for key in form if key in BOUNDS} for form in options]}
    if required:
        facts["required"] = True
    if "default" in node:
        # A section's default is made of those of its fields, which have their own entries.
        is_section = isinstance(node["default"], dict) and any("properties" in form for form in options)
        facts["default"] = {} if is_section else node["default"]
    found = {path: facts}
    for form in options:
        for name, child in form.get("properties", {}).items():
            found |= fields(f"{path}.{name}", child, root, name in form.get("required", ()))
        for pattern, child in form.get("patternProperties", {}).items():
            found |= fields(f"{path}.{pattern}", child, root)
        for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
            if isinstance(form.get(key), dict):
                found |= fields(path + suffix, form[key], root)
    return found


def resources():
    return {
        **fields("GRPORun", internal("spec").GRPORun.model_json_schema()),
        **fields("GRPORun.status", internal("spec.status").RunStatus.model_json_schema()),
        **fields("GRPOComparison", internal("compare.suite").Comparison.model_json_schema()),
    }


def commands(path, command):
    """Arguments are named by their position, as `$1`."""
    found = {path: {}}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        schema = TypeAdapter(parameter.type_descriptor.annotation).json_schema()
        extras = {"minimum": parameter.min, "maximum": parameter.max, "default": parameter.default}
        schema |= {key: value for key, value in extras.items() if value is not None}
        flags = [*parameter.opts, *parameter.secondary_opts]
        for name in [f"${arguments.index(parameter) + 1}"] if parameter in arguments else flags:
            found |= fields(f"{path}.{name}", schema, required=parameter.required)
    for name, subcommand in getattr(command, "commands", {}).items():
        found |= commands(f"{path} {name}", subcommand)
    return found


def routes(api, app):
    """Each route, with its parameters and the fields of its request."""
    found = {f"{api} {method} {route.path}": {} for route in app.routes for method in sorted(route.methods)}
    description = app.openapi()
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            name = f"{api} {method.upper()} {path}"
            for each in operation.get("parameters", ()):
                found |= fields(f"{name}.{each['name']}", each["schema"], description, each["required"])
            if body := operation.get("requestBody"):
                schema = body["content"]["application/json"]["schema"]
                found |= fields(f"{name}.body", schema, description, body.get("required", False))
    return found


def rollout_api(checkout, folder):
    """Opening the coordinator also registers the rollout role's metrics."""
    run = internal("spec").load_run(checkout / "examples/gsm8k.yaml")
    layout, settings = internal("plan").plan(run.spec), internal("settings")
    coordinator, listener = internal("rollout.server").open_coordinator(
        settings.Settings(run, layout, folder, "", "unused", settings.LOOPBACK, folder)
    )
    listener.close()
    return internal("rollout.server").create_app(coordinator, run.spec, "unused")


def atropos_api():
    app = internal("atropos.routes").create_app(None)
    internal("atropos.sampling").add_routes(app, None, "model")
    return app


def metrics():
    """The series as Prometheus scrapes them. One with labels shows only once it has a value, so each gets one."""
    from grpo_operator import api, gauges

    telemetry = internal("telemetry")
    telemetry.identify("run", "role")
    telemetry.workers_gpu_memory.append((1, 1))
    for collector in [*telemetry.OURS._collector_to_names, *prometheus_client.REGISTRY._collector_to_names]:
        if labels := getattr(collector, "_labelnames", ()):
            collector.labels(*labels)
    gauges.runs.note(api.Ref("GRPORun", "namespace", "run"), internal("spec.status").RunStatus(), 0)
    return {
        sample.name: {"kind": family.type, "labels": sorted(sample.labels)}
        for family in prometheus_client.REGISTRY.collect()
        for sample in family.samples
        if sample.name.startswith("grpo_")
    }


def chart(folder):
    found = fields("values", json.loads((folder / "values.schema.json").read_text()))

    def add_defaults(path, value):
        if isinstance(value, dict) and value:
            for name, child in value.items():
                add_defaults(f"{path}.{name}", child)
        else:
            found.setdefault(path, {})["default"] = value

    add_defaults("values", yaml.safe_load((folder / "values.yaml").read_text()))
    return found


def signature(path, function):
    found = {path: {}}
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        facts = {"kind": parameter.kind.description}
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            facts["position"] = position
        if parameter.default is not parameter.empty:
            facts["default"] = repr(parameter.default)
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts["required"] = True
        found[f"{path}.({name})"] = facts
    return found


def python_names(path, value):
    if inspect.isfunction(value):
        return signature(path, value)
    found = {path: {}}
    if inspect.isclass(value):
        if "__init__" in vars(value):
            found |= signature(path, value)
        if issubclass(value, Exception):
            found[path] = {"kind": "exception"}
        for name in [*vars(value), *getattr(value, "model_fields", ())]:
            if not name.startswith(("_", "model_")):
                found |= python_names(f"{path}.{name}", vars(value).get(name))
    return found


def public_python():
    found = {}
    for module, names in PUBLIC_PYTHON.items():
        for name in filter(vars(sys.modules[module]).__contains__, names):
            found |= python_names(f"{module}.{name}", getattr(sys.modules[module], name))
    return found


def surface(checkout):
    import_everything(checkout)
    with tempfile.TemporaryDirectory() as folder:
        return {
            "resources": resources(),
            "commands": commands("grpo", typer.main.get_command(internal("cli.main").app)),
            "routes": {
                **routes("rollout", rollout_api(checkout, Path(folder))),
                **routes("atropos", atropos_api()),
                **routes("scorer", internal("scorer.server").create_app({}, {}, "unused")),
            },
            "metrics": metrics(),
            "chart": chart(checkout / "charts/grpo-operator"),
            "python": public_python(),
        }


if __name__ == "__main__":
    print(json.dumps(surface(Path(sys.argv[1]).resolve()), default=str))
