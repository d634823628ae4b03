"""The JSON Schema with which editors complete and check a run: `python -m grpo.spec.schema.editors FILE`."""

import json
import sys
from pathlib import Path

from grpo.spec.run import GRPORun

FILE_NAME = "grporun.schema.json"


def text() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **GRPORun.model_json_schema()}
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(text(), encoding="utf-8")
