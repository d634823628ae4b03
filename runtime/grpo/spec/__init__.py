"""What a run is. The CRD, the validation messages and the field reference all come from these models."""

from grpo.spec.base import SpecError
from grpo.spec.load import load_run, parse_run
from grpo.spec.run import API_VERSION, EXPERIMENT_FIELDS, KIND, GRPORun, RunSpec

__all__ = [
    "API_VERSION",
    "EXPERIMENT_FIELDS",
    "KIND",
    "GRPORun",
    "RunSpec",
    "SpecError",
    "load_run",
    "parse_run",
]
