"""Reaches the cluster through kubectl, so that every way of logging in works and large transfers stream."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

from grpo.plumbing.errors import RunError


@dataclass(frozen=True)
class Kubectl:
    namespace: str | None = None
    context: str | None = None

    def within(self, namespace: str | None) -> "Kubectl":
        """Returns a kubectl for a run's own namespace, if it has one."""
        return replace(self, namespace=namespace or self.namespace)

    def __call__(
        self, *arguments: str, document: dict[str, Any] | None = None, given: IO[bytes] | None = None
    ) -> str:
        """kubectl's standard input is `document`, or the file `given`."""
        with tempfile.TemporaryFile() as own:
            if document is not None:
                own.write(json.dumps(document).encode())
                own.seek(0)
            with self.stream(*arguments, given=given or own) as output:
                return output.read().decode(errors="replace")

    def get(self, *arguments: str) -> dict[str, Any]:
        return json.loads(self("get", "--output=json", *arguments))

    @contextmanager
    def stream(self, *arguments: str, given: IO[bytes] | None = None) -> Iterator[IO[bytes]]:
        """Runs kubectl, and yields its output as a stream."""
        scope = [f"--{name}={value}" for name, value in vars(self).items() if value is not None]
        with tempfile.TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    ["kubectl", *scope, *arguments],
                    stdin=given or subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                )
            except FileNotFoundError:
                raise RunError("this command needs kubectl on the PATH") from None
            with process:
                assert process.stdout is not None
                try:
                    yield process.stdout
                except BaseException:
                    process.kill()
                    raise
                process.stdout.read()
            if process.returncode:
                errors.seek(0)
                raise RunError(f"kubectl {arguments[0]}: {errors.read().decode(errors='replace').strip()}")
