"""Carry a form out once, however often it is sent, and give each sending the same answer.

A browser shows the answer to the last click and drops the others. So a second click must not be refused, and must
not be carried out again: it waits for the first, and gets its answer. This holds across replicas, and needs no script.

`ui.form` gives each form the id of its page, so the same button on a newer page is a new request. A failure is not
kept, so that it can be tried again, and neither is a download.

An answer may name a subject. It is sealed under a key that derives from the form, which only the browser has.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import orjson
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlmodel import col

from sourcekeep.errors import StorageFailure, Unfinished
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import FormAnswer
from sourcekeep.ledger.keys.sealing import context, derive_key, seal, unseal

_ANSWER_KEPT_SECONDS = 10
_CLAIM_KEPT_SECONDS = 3600  # Only a replica that died leaves its claim for so long.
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
    sent = await run_in_threadpool(_SentForm.of, ledger, request, form)
    deadline = time.monotonic() + _WAIT_SECONDS
    while not await run_in_threadpool(sent.try_to_claim):
        if time.monotonic() > deadline:
            raise Unfinished("Your first click is still being carried out.", "open the page again in a while")
        await asyncio.sleep(_POLL_SECONDS)
    request.state.claimed_form = sent


async def settle(request: Request, response: Response) -> None:
    """If the request has claimed a form, leave its answer for the later clicks."""
    sent: _SentForm | None = getattr(request.state, "claimed_form", None)
    if sent:
        with suppress(StorageFailure):  # The act is done, and its answer must still reach the browser.
            await run_in_threadpool(sent.settle, response)


@dataclass(frozen=True)
class _SentForm:
    """A form of one page, with what was filled in and where it was sent."""

    ledger: Ledger
    id: bytes
    key: bytes

    @classmethod
    def of(cls, ledger: Ledger, request: Request, form: Mapping[str, str]) -> "_SentForm":
        fields = [context(name, value) for name, value in sorted(form.items())]
        secret = ledger.keys.digest("form", request.url.path, request.url.query, *fields)
        return cls(ledger, id=derive_key(secret, "id"), key=derive_key(secret, "answer"))

    def try_to_claim(self) -> bool:
        """Claim the form, or return False if another request has. Raise AlreadyAnswered once that has its answer."""
        with self.ledger.unchecked(write=True) as tx:
            now = tx.clock.own
            queries.remove(tx.db, FormAnswer, col(FormAnswer.expires) <= now)
            earlier = queries.first(tx.db, FormAnswer, FormAnswer.id == self.id)
            if earlier is None:
                queries.save(tx.db, FormAnswer(id=self.id, expires=now + _CLAIM_KEPT_SECONDS, sealed=b""))
                return True
        if earlier.sealed:
            raise AlreadyAnswered(self._unseal(earlier.sealed))
        return False

    def settle(self, response: Response) -> None:
        """Keep the answer for a moment, or else give the claim up."""
        is_download = "content-disposition" in response.headers
        with self.ledger.unchecked(write=True) as tx:
            if response.status_code >= 400 or is_download:
                queries.remove(tx.db, FormAnswer, FormAnswer.id == self.id)
                return
            expires = tx.clock.own + _ANSWER_KEPT_SECONDS
            queries.save(tx.db, FormAnswer(id=self.id, expires=expires, sealed=self._seal(response)))

    def _seal(self, response: Response) -> bytes:
        answer = [response.status_code, dict(response.headers), bytes(response.body).decode()]
        return seal(self.key, orjson.dumps(answer), self.id)

    def _unseal(self, sealed: bytes) -> Response:
        status, headers, body = orjson.loads(unseal(self.key, sealed, self.id))
        return Response(body, status, headers)
