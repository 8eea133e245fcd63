"""Carry a form out once, however often it is sent, and give each sending the same answer.

A browser shows the answer to the last click and drops the others. So a second click must not be refused, and must
not be carried out again: it waits for the first, and gets its answer. This holds across replicas, and needs no script.

`ui.form` gives each form the id of its page, so the same button on a newer page is a new request. A failure is not
kept, so that it can be tried again, and neither is a download.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

import orjson
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from sourcekeep.errors import StorageFailure, Unfinished
from sourcekeep.ledger.access.form_answers import SentForm
from sourcekeep.ledger.core.ledger import Ledger

_WAIT_SECONDS = 120
_POLL_SECONDS = 0.1


class AlreadyAnswered(Exception):
    """The form was carried out a moment ago, and this was the answer."""

    def __init__(self, response: Response):
        super().__init__()
        self.response = response


async def claim(ledger: Ledger, request: Request, form: Mapping[str, str]) -> None:
    """Return if this request is the one to carry the form out, after which `settle` must be called.

    Otherwise wait for the request that is, and raise AlreadyAnswered.
    """
    if "page_id" not in form:
        return
    fields = chain.from_iterable(sorted(form.items()))
    sent = await run_in_threadpool(SentForm.of, ledger, request.url.path, request.url.query, *fields)

    deadline = time.monotonic() + _WAIT_SECONDS
    while not await run_in_threadpool(sent.try_to_claim):
        answer = await run_in_threadpool(sent.answer)
        if answer:
            raise AlreadyAnswered(_decode(answer))
        if time.monotonic() > deadline:
            raise Unfinished("Your first click is still being carried out.", "open the page again in a while")
        await asyncio.sleep(_POLL_SECONDS)
    request.state.claimed_form = sent


async def settle(request: Request, response: Response) -> None:
    """If the request has claimed a form, leave its answer for the later clicks."""
    sent: SentForm | None = getattr(request.state, "claimed_form", None)
    if sent is None:
        return
    is_download = "content-disposition" in response.headers
    with suppress(StorageFailure):  # The act is done, and its answer must still reach the browser.
        if response.status_code >= 400 or is_download:
            await run_in_threadpool(sent.release)
        else:
            await run_in_threadpool(sent.keep, _encode(response))


def _encode(response: Response) -> bytes:
    return orjson.dumps([response.status_code, dict(response.headers), bytes(response.body).decode()])


def _decode(answer: bytes) -> Response:
    status, headers, body = orjson.loads(answer)
    return Response(body, status, headers)
