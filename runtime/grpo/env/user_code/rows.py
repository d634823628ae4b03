"""Writes the rows that a user's function yields to a file, from which they are read like any dataset's."""

import contextlib
import itertools
import json
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grpo.env.user_code.code import Code
from grpo.env.user_code.pool import Fault
from grpo.images import marks

MAX_ROWS_WITHOUT_LIMIT = 10**6


def write_rows(code: Code, args: dict[str, Any], limit: int | None, seed: int, file: Path) -> None:
    """This runs in a pool process. The global random numbers are seeded, since each worker must get the same rows."""
    with code.errors_as_faults(), file.open("w", encoding="utf-8") as lines:
        function = code.load()
        random.seed(seed)
        with contextlib.suppress(ImportError):
            import numpy as np

            np.random.seed(seed % 2**32)
        for number, row in enumerate(itertools.islice(function(**args), limit), 1):
            if not isinstance(row, Mapping):
                raise Fault(f"gave {row!r:.80} as row {number}, and not a dict")
            if not limit and number > MAX_ROWS_WITHOUT_LIMIT:
                raise Fault(f"gave over {MAX_ROWS_WITHOUT_LIMIT:,} rows; set the dataset's limit")
            try:
                lines.write(json.dumps(dict(row), default=_plain) + "\n")
            except (TypeError, ValueError) as error:
                raise Fault(f"gave a row, number {number}, that JSON cannot hold: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, bytes) or marks.is_pillows(value):
        return marks.reference_of(value)
    if not hasattr(value, "tolist"):  # NumPy's numbers and arrays have it.
        raise TypeError(f"it has a {type(value).__name__}")
    return value.tolist()
