"""Run the operator. `GRPO_OPERATOR_SETTINGS` holds its settings as JSON."""

import asyncio
import logging
import os
import sys

from pydantic import ValidationError

from grpo_operator.handlers import serve
from grpo_operator.settings import Settings

logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.WARNING)
logging.getLogger("grpo_operator").setLevel(logging.INFO)
try:
    settings = Settings.model_validate_json(os.environ.get("GRPO_OPERATOR_SETTINGS", "{}"))
except ValidationError as error:
    sys.exit(f"GRPO_OPERATOR_SETTINGS: {error}")
asyncio.run(serve(settings))
