"""YAML that people can read, and that kubectl and PyYAML read alike."""

import re
from typing import Any

import yaml


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # kubectl takes `1e3`, `0o7`, `y` and `n` for numbers and booleans, where PyYAML sees text.
    style = "|" if "\n" in text else "'" if re.fullmatch(r"[-+.0-9]\S*|[yYnN]", text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _string)


def to_yaml(*documents: Any) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
