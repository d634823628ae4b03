"""Builds the CEL rules that the API server checks: which fields go together, and which may be edited."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from grpo.spec import sync_modes
from grpo.spec.algorithm import WITHOUT_GROUPS, Critic, Teacher
from grpo.spec.base import is_within
from grpo.spec.cluster import Lifecycle, Storage
from grpo.spec.environment import (
    CHAT_FIELDS,
    NATIVE_FIELDS,
    NOT_WITH_TOOLS,
    NOT_WITH_VERIFIERS,
    PLAYERS,
    REWARD_SOURCES,
    Environment,
    Program,
    Reward,
    VirtualEnv,
)
from grpo.spec.pods import NOT_IN_SANDBOX, RESERVED_KEYS, Choice, EnvVar, Pods, PodSettings
from grpo.spec.run import (
    EXPERIMENT_FIELDS,
    MAX_FILES_BYTES,
    MAX_NAME_LENGTH,
    PERMANENT_FIELDS,
    GRPORun,
    RunSpec,
)

Rule = dict[str, str]

REPLICA_FIELDS = ("env.replicas", "inference.replicas")
LIVE_FIELDS = (
    *(field.alias or name for name, field in Lifecycle.model_fields.items()),
    *REPLICA_FIELDS,
    "training.steps",
    "storage.retain",
)
"""These fields may change while a run is live."""
FIXED_FIELDS = (
    *PERMANENT_FIELDS,
    "storage.size",
    "storage.className",
    "storage.existingClaim",
    "storage.folder",
    "storage.ledgerSize",
    "storage.modelCacheSize",
)
"""These fields never change. The rest of the experiment changes along with `acceptChanges`, and any other field
either then or while the run is suspended."""

_SOURCES: dict[type[BaseModel], tuple[str, ...]] = {
    Reward: REWARD_SOURCES,
    Program: ("function", "command"),
    VirtualEnv: ("packages", "python"),
}


def rules_for(model: type[BaseModel]) -> list[Rule]:
    rules = []
    if issubclass(model, Choice):
        rules.append(_exactly_one(*model.options().values()))
    if model in _SOURCES:
        rules.append(_exactly_one(*_SOURCES[model]))
    if model is Pods:
        for field in NOT_IN_SANDBOX:
            rule = f"!has(self.sandbox) || !has(self.sandbox.{field})"
            rules.append(_rule(rule, "would be open to code that the model wrote", f"sandbox.{field}"))
    if model is Environment:
        rules += _environment_rules()
    if model is Teacher:
        rules.append(_rule("!has(self.revision) || !has(self.url)", "has no effect with url", "revision"))
        rule = "!has(self.tokenVariable) || has(self.url)"
        rules.append(_rule(rule, "has no effect without url", "tokenVariable"))
    if model is Critic:
        rules.append(
            _rule("!has(self.revision) || has(self.model)", "has no effect without model", "revision")
        )
    if model is Storage:
        rules.append(
            _rule("!has(self.size) || !has(self.existingClaim)", "has no effect with existingClaim", "size")
        )
    if model is EnvVar:
        rules.append(_rule("!self.name.startsWith('GRPO_')", "the operator sets those with GRPO_", "name"))
    if model is PodSettings:
        for field in ("labels", "annotations"):
            rule = f"!has(self.{field}) || !self.{field}.exists(key, key.matches('{RESERVED_KEYS}'))"
            rules.append(_rule(rule, "holds a reserved key", field))
    if model is RunSpec:
        rules += [*_content_rules(), *_algorithm_rules(), *_layout_rules(), *_edit_rules()]
    if model is GRPORun:
        rules += _run_rules()
    return rules


def _rule(rule: str, message: str, field: str | None = None) -> Rule:
    return {"rule": rule, "message": message} | ({"fieldPath": f".{field}"} if field else {})


def _exactly_one(*fields: str) -> Rule:
    present = ", ".join(f"has(self.{field})" for field in fields)
    return _rule(f"[{present}].exists_one(present, present)", f"set exactly one of {', '.join(fields)}")


def _environment_rules() -> Iterator[Rule]:
    for field in CHAT_FIELDS:
        rule = f"!has(self.{field}) || !has(self.chatTemplate) || self.chatTemplate"
        yield _rule(rule, "has no effect with chatTemplate: false", field)
    for field in NATIVE_FIELDS:
        yield _rule(f"!has(self.{field}) || !has(self.atropos)", "has no effect with atropos", field)
    players = [f"has(self.{field})" for field in PLAYERS]
    own_rows = "has(self.atropos) || has(self.environmentFactory) || has(self.verifiers)"
    yield _rule(f"has(self.dataset) || {own_rows}", "is required", "dataset")
    yield _rule(
        " + ".join(f"({each} ? 1 : 0)" for each in players) + " <= 1",
        f"set at most one of {', '.join(PLAYERS)}",
    )
    for field in NOT_WITH_TOOLS:
        yield _rule(f"!has(self.tools) || !has(self.{field})", f"set at most one of tools and {field}")
    for field in NOT_WITH_VERIFIERS:
        yield _rule(f"!has(self.{field}) || !has(self.verifiers)", "has no effect with verifiers", field)


def _leaves(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each field's path and default. The pod settings count as one field."""
    for name, field in model.model_fields.items():
        path, kind = prefix + (field.alias or name), field.annotation
        if isinstance(kind, type) and issubclass(kind, BaseModel) and path != "pods":
            yield from _leaves(kind, f"{path}.")
        else:
            yield path, field.default


_DEFAULTS = dict(_leaves(RunSpec))


def _has(path: str, spec: str = "self") -> str:
    parts = path.split(".")
    return "(" + " && ".join(f"has({spec}.{'.'.join(parts[: end + 1])})" for end in range(len(parts))) + ")"


def _value(path: str, spec: str = "self", default: Any = None) -> str:
    """Return a CEL expression for a field's value, which falls back on the default.

    The CRD stores no defaults, so that a later release adds no field to a run that is under way.
    """
    default = _DEFAULTS[path] if default is None else default
    literal = str(default).lower() if isinstance(default, bool) else repr(default)
    return f"({_has(path, spec)} ? {spec}.{path} : {literal})"


def _unchanged(path: str) -> str:
    if isinstance(_DEFAULTS[path], int | float | str) and not path.endswith("Size"):
        return f"{_value(path)} == {_value(path, 'oldSelf')}"
    return f"{_has(path)} == {_has(path, 'oldSelf')} && (!{_has(path)} || self.{path} == oldSelf.{path})"


def _accepting(new: str = "self", old: str = "oldSelf") -> str:
    field = "acceptChanges"
    return f"(has({new}.{field}) && (!has({old}.{field}) || {new}.{field} != {old}.{field}))"


def _edit_rules() -> Iterator[Rule]:
    suspended = f"{_value('suspend')} || {_value('suspend', 'oldSelf')} || {_accepting()}"
    for path in _DEFAULTS:
        if is_within(path, FIXED_FIELDS):
            yield _rule(_unchanged(path), "cannot change once the run exists", path)
        elif is_within(path, (*EXPERIMENT_FIELDS, "bundle")):
            message = "cannot change once the run exists, unless you submit it with --accept-changes"
            yield _rule(f"{_accepting()} || ({_unchanged(path)})", message, path)
        elif path in REPLICA_FIELDS:
            rule = f"{suspended} || !has(self.queueName) || ({_unchanged(path)})"
            yield _rule(rule, "with queueName, can change only while the run is suspended", path)
        elif path not in LIVE_FIELDS:
            yield _rule(
                f"{suspended} || ({_unchanged(path)})", "can change only while the run is suspended", path
            )
    steps = "training.steps"
    yield _rule(f"{_value(steps)} >= {_value(steps, 'oldSelf')}", "can only be raised", steps)
    nodes = "training.nodes"
    yield _rule(
        f"{_value(nodes)} == 1 || {_value(nodes, 'oldSelf')} > 1 || {_has('storage.existingClaim')}",
        "the run's volume was made for one node; resume it as a new run on a ReadWriteMany claim",
        nodes,
    )


def _content_rules() -> Iterator[Rule]:
    yield _rule(
        "self.environments.all(a, self.environments.exists_one(b, a.name == b.name))",
        "each must have a name of its own",
        "environments",
    )
    yield _rule(
        f"!has(self.files) || self.files.map(name, size(self.files[name])).sum() <= {MAX_FILES_BYTES}",
        f"may hold {MAX_FILES_BYTES:,} bytes in all",
        "files",
    )
    yield _rule(
        "!has(self.files) || !self.files.exists(name, name.matches('^/|(^|/)[.][.](/|$)'))",
        "each name must be a relative path without '..'",
        "files",
    )
    yield _rule(
        f"!{_has('inference.maxModelLen')} || self.inference.maxModelLen > {_value('sampling.maxTokens')}",
        "leaves no room for a prompt beside sampling.maxTokens",
        "inference.maxModelLen",
    )
    yield _rule(
        f"{_value('algorithm.miniBatches')} <= {_value('training.promptsPerStep')}",
        "must be at most training.promptsPerStep",
        "algorithm.miniBatches",
    )
    yield _rule(
        f"!{_value('weightSync.sleep')} || {_value('training.maxStaleness', default=0)} == 0",
        "must be 0 with weightSync.sleep",
        "training.maxStaleness",
    )
    adapts = [name for name, row in sync_modes.SYNC_MODES.items() if row.sends_adapter]
    yield _rule(
        f"!{_value('images.trainTower', default=False)} "
        f"|| !({_has('training.lora')} || {_value('weightSync.mode')} in {adapts})",
        "must be false with training.lora",
        "images.trainTower",
    )
    yield _rule(
        f"!{_value('weightSync.keepCaches')} || !{_value('images.trainTower', default=False)}",
        "must be false with images.trainTower",
        "weightSync.keepCaches",
    )
    waits = f"{_value('training.stragglers')} == 'wait'"
    yield _rule(
        f"!{_value('weightSync.sleep')} || {waits}",
        "must be wait with weightSync.sleep",
        "training.stragglers",
    )
    yield _rule(
        f"!{_has('training.sparePrompts')} || !({waits})",
        "needs training.stragglers: replace",
        "training.sparePrompts",
    )


def _algorithm_rules() -> Iterator[Rule]:
    """Refuse what `contradictions` refuses. A test on a cluster checks that the two agree."""
    advantage, common = _value("algorithm.advantage"), _has("algorithm.teacher")
    rewards_itself = " || ".join(f"has(e.{field})" for field in (*PLAYERS, "atropos"))
    weighted = "has(e.rewards) && e.rewards.exists(r, !has(r.weight) || r.weight != 0.0)"
    rewarded = f"self.environments.exists(e, {rewards_itself} || ({weighted}))"

    def some_teacher(condition: str = "true") -> str:
        own, other = (condition.format(each) for each in ("e.teacher", "self.algorithm.teacher"))
        return f"self.environments.exists(e, has(e.teacher) ? {own} : ({common} && {other}))"

    refills, alone = f"{_value('algorithm.refills')} > 0", f"{_value('sampling.groupSize')} == 1"
    spread_out = f"{_value('scorer.gpus')} > 1"
    faults = [
        (
            "environments",
            f"!{common} && self.environments.exists(e, !(has(e.rewards) || has(e.teacher) || {rewards_itself}))",
            "rewards is required",
        ),
        (
            "algorithm.critic",
            f"{_has('algorithm.critic')} && {advantage} != 'critic'",
            "needs algorithm.advantage: critic",
        ),
        (
            "algorithm.scaleRewards",
            f"{_value('algorithm.scaleRewards')} != 'group' && {advantage} != 'group'",
            "has an effect only with algorithm.advantage: group",
        ),
        ("algorithm.advantage", f"{advantage} != 'group' && !{rewarded}", "has no effect without rewards"),
        (
            "algorithm.loss",
            f"{_value('algorithm.loss')} == 'gspo' && ({advantage} == 'critic' || {some_teacher()})",
            "cannot be gspo with a teacher or a critic",
        ),
        ("algorithm.refills", f"{refills} && {some_teacher()}", "must be 0 with a teacher"),
        ("algorithm.refills", f"{refills} && {alone}", "needs a sampling.groupSize of at least 2"),
        (
            "sampling.groupSize",
            f"{alone} && !({advantage} in {list(WITHOUT_GROUPS)}) && ({rewarded} || !{some_teacher()})",
            "must be at least 2 for an advantage that compares a group's rewards",
        ),
        (
            "sampling.temperature",
            f"{_value('sampling.temperature')} != 1.0 && ({spread_out} || {some_teacher('has({}.url)')})",
            "must be 1 with a teacher that vLLM serves",
        ),
        (
            "scorer.gpus",
            f"{spread_out} && !{some_teacher('!has({}.url)')}",
            "can be over 1 only with a teacher that has no url",
        ),
        (
            "evaluation.keepBest",
            f"{_value('evaluation.keepBest')} && {some_teacher()} && !{rewarded}",
            "needs rewards",
        ),
    ]
    for field, fault, message in faults:
        yield _rule(f"!({fault})", message, field)


def _layout_rules() -> Iterator[Rule]:
    """Refuse the layouts that `plan` refuses. A test on a cluster checks that the two agree."""
    trainer, gpus = _value("training.gpus", default=1), _value("inference.gpus")
    copies, engine = _value("inference.dataParallel"), _value("inference.engine")
    shares = f"({gpus} == 0 && {trainer} > 0)"
    faults = [
        (
            "inference.gpus",
            f"{shares} && {trainer} * {_value('training.nodes')} > 1",
            "must be at least 1 beside a trainer on several GPUs",
        ),
        ("inference.gpus", f"{gpus} > 0 && {trainer} == 0", "must be 0 beside a trainer on the CPU"),
        (
            "inference.replicas",
            f"{shares} && {_value('inference.replicas')} > 1",
            "only one replica can share the trainer's GPU; set inference.gpus",
        ),
        (
            "scorer.gpus",
            f"{_value('scorer.gpus')} > 0 && {trainer} == 0",
            "must be 0 beside a trainer on the CPU",
        ),
        ("inference.dataParallel", f"{gpus} == 0 && {copies} > 1", "needs inference.gpus of at least 1"),
        ("inference.engine", f"{engine} == 'vllm' && {gpus} + {trainer} == 0", "vllm needs a GPU"),
        (
            "inference.engine",
            f"{engine} == 'transformers' && {gpus} * {copies} > 1",
            "a transformers replica uses one GPU at most",
        ),
        *_sync_faults(shares, engine),
    ]
    for field, fault, message in faults:
        yield _rule(f"!({fault})", message, field)


def _sync_faults(shares: str, engine: str) -> Iterator[tuple[str, str, str]]:
    """Yield the field, the CEL condition and the message of each fault that follows from the sync modes."""
    mode = _value("weightSync.mode")
    for name, row in sync_modes.SYNC_MODES.items():
        if needed := row.placement:
            misplaced = f"!{shares}" if needed.shares_gpu else shares
            yield "weightSync.mode", f"{mode} == '{name}' && {misplaced}", needed.cluster_message
    # `auto` is allowed too, because on a shared GPU it selects a mode that allows sleep.
    may_sleep = [sync_modes.AUTO, *sync_modes.SLEEP_MODES]
    yield (
        "weightSync.sleep",
        f"{_value('weightSync.sleep')} && !({shares} && {mode} in {may_sleep} && {engine} != 'transformers')",
        sync_modes.SLEEP_NEEDS,
    )
    cannot_restart = " && ".join(f"{mode} != '{name}'" for name in sync_modes.RESTART_MODES)
    yield (
        "weightSync.restart",
        f"{_value('weightSync.restart')} && {cannot_restart}",
        sync_modes.RESTART_NEEDS,
    )


def _run_rules() -> list[Rule]:
    finished = "has(oldSelf.status) && has(oldSelf.status.completionTime)"
    steps = "training.steps"
    return [
        _rule(
            f"size(self.metadata.name) <= {MAX_NAME_LENGTH} && self.metadata.name.matches('^[a-z][a-z0-9-]*$')",
            f"the name must be at most {MAX_NAME_LENGTH} lower-case letters, digits and hyphens, "
            "and start with a letter",
        ),
        _rule(
            f"!({finished}) || {_accepting('self.spec', 'oldSelf.spec')} "
            f"|| {_value(steps, 'self.spec')} == {_value(steps, 'oldSelf.spec')}",
            "the run has finished; to train further, submit it with --accept-changes",
            f"spec.{steps}",
        ),
    ]
