"""What a `GRPORun` can say but this release cannot do. It is refused rather than ignored."""

from grpo.plan import plan
from grpo.spec import RunSpec, SpecError


def check_supported(spec: RunSpec) -> None:
    layout = plan(spec)
    faults = {
        "spec.training.gpus: the trainer cannot use more than one GPU yet": layout.trainer_gpus > 1,
        "spec.algorithm.klCoef: a KL term is not available yet; set it to 0": spec.algorithm.kl_coef > 0,
    }
    if any(faults.values()):
        raise SpecError("\n".join(message for message, found in faults.items() if found))
