"""Waits out the passing faults of outside services, such as the hub, a web server or S3.

Their clients' own retries do not do: each gives up within seconds, and some take a busy server for a missing file.
"""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from grpo.plumbing.errors import RunError
from grpo.plumbing.progress import note_progress
from grpo.plumbing.waiting import check_stop, stop_requested

RETRY_SECONDS = 600
"""How long a request is tried again. The hub counts its rate limits over five minutes."""
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1, 60
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

T = TypeVar("T")

log = logging.getLogger(__name__)


class Unavailable(RunError):
    """A service was still busy or down at the deadline."""


def patiently(what: str, call: Callable[[], T]) -> T:
    """Repeats `call` while it fails in a way that passes. `what` names the file or service for the user."""
    end, pause = time.monotonic() + RETRY_SECONDS, FIRST_PAUSE_SECONDS
    while True:
        try:
            return call()
        except Exception as error:
            raise_if_unavailable(error)
            status = next((each for each in map(_status, _chain(error)) if each in PASSING_STATUSES), None)
            if status is None:
                raise
        if time.monotonic() + pause > end:
            raise Unavailable(f"{what} still answered with {status} after {RETRY_SECONDS} s of trying")
        log.warning("%s answered with %d; trying again in %g s", what, status, pause)
        note_progress()
        stop_requested.wait(pause)
        check_stop()
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def raise_if_unavailable(error: BaseException) -> None:
    """Brings out an `Unavailable` that a library has wrapped, so that it is not taken for a fault of the input."""
    for each in _chain(error):
        if isinstance(each, Unavailable):
            raise each from None


@functools.cache
def retry_hub_requests() -> None:
    """Makes every request of this process to the hub patient.

    This must happen below transformers, which goes on without an optional file, such as a chat template, if the
    request for it fails.
    """
    from huggingface_hub import set_client_factory
    from huggingface_hub.utils._http import default_client_factory

    def patient_client() -> Any:
        client: Any = default_client_factory()
        send = client.send

        def send_once(request: Any, **options: Any) -> Any:
            response = send(request, **options)
            if response.status_code in PASSING_STATUSES:
                response.close()
                response.raise_for_status()
            return response

        client.send = lambda request, **options: patiently(
            f"the hub's {request.url.path}", lambda: send_once(request, **options)
        )
        return client

    set_client_factory(patient_client)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = []
    while error and error not in seen:
        yield error
        seen.append(error)
        error = error.__cause__ or error.__context__


def _status(error: BaseException) -> object:
    """Returns the HTTP status in an error of botocore, httpx, aiohttp or gcsfs."""
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(response, "status_code", None) or getattr(error, "status", None) or vars(error).get("code")
