"""Kubernetes objects as plain dictionaries, and what the operator asks of them."""

import hashlib
import json
from typing import Any

Object = dict[str, Any]


def name_of(item: Object) -> str:
    return item["metadata"]["name"]


def is_deleting(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def owners_of(item: Object) -> list[str]:
    return [owner["uid"] for owner in item["metadata"].get("ownerReferences", [])]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def compact(item: Object) -> Object:
    """Without the keys whose value is None or empty."""
    return {key: value for key, value in item.items() if value not in (None, [], {})}


def covers(live: Any, wanted: Any) -> bool:
    """Whether `live` holds all of `wanted`. It may hold more keys, as defaults, but not in a selector."""
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(
            live.get(key) == value if key.lower().endswith("selector") else covers(live.get(key), value)
            for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(live, list) and len(live) == len(wanted) and all(map(covers, live, wanted))
    return bool(live == wanted)
