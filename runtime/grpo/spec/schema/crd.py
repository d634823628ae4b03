"""The CustomResourceDefinition, generated from the models: `python -m grpo.spec.schema.crd FILE...`."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from grpo.spec.environment import Dataset
from grpo.spec.run import API_VERSION, KIND, GRPORun, Inference
from grpo.spec.schema.cel import rules_for
from grpo.spec.status import RunStatus

GROUP, VERSION = API_VERSION.split("/")
PLURAL = "grporuns"

_COLUMNS = [
    ("State", "string", ".status.state", 0),
    ("Step", "integer", ".status.step", 0),
    ("Reward", "number", ".status.reward", 0),
    ("Tokens/s", "number", ".status.tokensPerSecond", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Restarts", "integer", ".status.restarts", 1),
    ("Reason", "string", ".status.reason", 1),
    ("Message", "string", ".status.message", 1),
]
_SCALE = {
    "specReplicasPath": ".spec.inference.replicas",
    "statusReplicasPath": ".status.replicas",
    "labelSelectorPath": ".status.selector",
}


class _WithRules(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        if rules := rules_for(schema["cls"]):
            result["x-kubernetes-validations"] = rules
        if schema["cls"] is Dataset:
            # CEL cannot see `path`, because it has several types.
            result["oneOf"] = [{"required": ["path"]}, {"required": ["function"]}]
        return result


def _structural(node: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Converts JSON Schema to the form that Kubernetes takes: no references or null types, and OpenAPI 3.0's bounds."""
    node = dict(node)
    if "anyOf" in node:
        first, *others = (option for option in node.pop("anyOf") if option.get("type") != "null")
        # In Kubernetes a field has one type or none, so a field with several is left for the operator to check.
        node = ({"x-kubernetes-preserve-unknown-fields": True} if others else first) | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    node.pop("title", None)
    default = node.pop("default", None)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
        if isinstance(default, int | float | str):
            node["description"] += f" Default: {json.dumps(default)}."
    if "const" in node:
        node["enum"] = [node.pop("const")]
    for exclusive, bound, inwards in (
        ("exclusiveMinimum", "minimum", 1),
        ("exclusiveMaximum", "maximum", -1),
    ):
        if exclusive in node and node["type"] == "integer":
            node[bound] = node.pop(exclusive) + inwards
        elif exclusive in node:
            node[bound], node[exclusive] = node[exclusive], True
    if node.get("maximum", 0) > 2**53:
        # Kubernetes stores bounds as doubles, and the API server's integers end at 2**63 anyway.
        del node["maximum"]

    values = node.pop("additionalProperties", False)
    if values is True:
        node["x-kubernetes-preserve-unknown-fields"] = True
    elif values:
        node["additionalProperties"] = _structural(values, definitions)
    if "items" in node:
        node["items"] = _structural(node["items"], definitions)
    if "properties" in node:
        node["properties"] = {
            name: _structural(each, definitions) for name, each in node["properties"].items()
        }
    return node


def _schema(model: type[GRPORun | RunStatus]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_WithRules)
    return _structural(schema, schema.pop("$defs"))


def definition() -> dict[str, Any]:
    schema = _schema(GRPORun)
    schema["description"] = "Trains a language model with GRPO."
    schema["required"] = ["spec"]
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        "status": _schema(RunStatus),
    }
    # No other default is stored. An autoscaler cannot read the scale of a run that lacks this field.
    inference = schema["properties"]["spec"]["properties"]["inference"]
    inference["default"], inference["properties"]["replicas"]["default"] = {}, Inference().replicas
    columns = [
        {"name": name, "type": kind, "jsonPath": path, "priority": priority}
        for name, kind, path, priority in _COLUMNS
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "names": {"kind": KIND, "plural": PLURAL, "singular": KIND.lower(), "shortNames": ["grpo"]},
            "scope": "Namespaced",
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}, "scale": _SCALE},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def text() -> str:
    # The round trip removes shared objects, which YAML would write as anchors.
    plain = json.loads(json.dumps(definition()))
    return "# Written by `make generate-cluster`.\n" + yaml.safe_dump(plain, sort_keys=False, width=110)


if __name__ == "__main__":
    for file in sys.argv[1:]:
        Path(file).write_text(text())
