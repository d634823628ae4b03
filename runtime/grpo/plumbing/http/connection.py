"""The HTTP client behind every role's client."""

from collections.abc import Mapping
from typing import Any

import urllib3
from pydantic_core import to_json

from grpo.plumbing.errors import RunError


class Unreachable(RunError):
    """No answer came, or the server said that it cannot serve for now."""


class Refused(RunError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    """A thread-safe client for one server. It ignores proxy variables, since roles talk only within a run."""

    def __init__(self, name: str, url: str, token: str, headers: Mapping[str, str] | None = None) -> None:
        self.name, self.closed = name, False
        # urllib3's retries are off, since only the caller knows whether to wait, use another server or give up.
        self._pool = urllib3.connection_from_url(url, maxsize=4096, retries=False)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._headers.update(headers or {})

    def close(self) -> None:
        self.closed = True
        self._pool.close()

    def call(self, method: str, path: str, body: Any = None, *, timeout: float = 60) -> bytes:
        try:
            response = self._pool.urlopen(
                method,
                path,
                body=body if body is None or isinstance(body, bytes) else to_json(body),
                headers=self._headers,
                timeout=urllib3.Timeout(connect=min(timeout, 10), read=timeout),
            )
        except urllib3.exceptions.HTTPError as error:
            raise Unreachable(f"{self.name} did not answer {path}: {error}") from None
        if response.status < 400:
            return response.data
        detail = response.data.decode(errors="replace")[:1000]
        message = f"{self.name} answered {path} with {response.status}: {detail}"
        raise Unreachable(message) if response.status == 503 else Refused(message, response.status)
