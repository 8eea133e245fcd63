"""A request from a browser that has signed in: who it is from, what they may see, and what they posted."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, Request, Response
from fastapi.concurrency import run_in_threadpool

from sourcekeep.api.console import double_clicks, sessions
from sourcekeep.api.console.forms import read_form
from sourcekeep.api.console.responses import render, root_of
from sourcekeep.api.console.sessions import Session
from sourcekeep.api.http.authentication import HttpCall, count_request
from sourcekeep.api.operations.permissions import Permissions
from sourcekeep.errors import Denied, Unauthenticated, UsageError
from sourcekeep.ledger.core.callers import Caller


class Section(NamedTuple):
    """An entry of the menu. It is shown to whoever may take one of its actions."""

    path: str
    label: str
    actions: tuple[str, ...]
    by_subject: bool = False  # whether it is enough that they may for one subject


SUBJECTS = Section("/subjects", "Subjects", ("histories.list", "items.read"), by_subject=True)
_MENU = (
    Section("/", "Stores", ("verdict.read",)),
    SUBJECTS,
    Section("/migrations", "Migrations", ("stores.read",)),
    Section("/spending", "Spending", ("verdict.read",)),
    Section("/upkeep", "Upkeep", ("verdict.read",)),
    Section("/receipts", "Receipts", ("receipts.read",)),
    Section("/audit", "Audit", ("audit.read",)),
    Section("/tokens", "Tokens", ("tokens.manage",)),
)


@dataclass(frozen=True)
class Visit(HttpCall):
    """A call from the console. A page passes it to operations, and every template is given it as `visit`."""

    session: Session
    label: str | None  # the person's name, or the token's label
    root: str  # the prefix of the console's paths
    form: Mapping[str, str]  # empty unless the request is a POST

    def may(self, action: str, subject: str | None = None, *, store: str | None = None) -> bool:
        """Tell whether to offer an action. Whatever a page then calls asks the policy for itself."""
        return self._permissions.allow(action, subject=subject, store=store)

    def may_enter(self, section: Section) -> bool:
        """Tell whether a section has anything to offer this visitor."""
        if section.by_subject:
            return any(map(self._permissions.allow_for_someone, section.actions))
        return any(map(self.may, section.actions))

    @cached_property
    def sections(self) -> list[Section]:
        """The visitor's menu."""
        return [section for section in _MENU if self.may_enter(section)]

    @cached_property
    def page_id(self) -> str:
        """What tells the forms of this page from the same forms on any other. See double_clicks.py."""
        return secrets.token_urlsafe(16)

    def field(self, name: str, *, max_length: int | None = None) -> str:
        """Return a field of the form, trimmed. Raise if it is empty or too long."""
        value = self.form.get(name, "").strip()
        if not value:
            raise UsageError(f"The {name} is empty.", "go back, and fill it in")
        if max_length is not None and len(value) > max_length:
            raise UsageError(f"The {name} may have {max_length:,} characters.")
        return value

    def is_ticked(self, checkbox: str) -> bool:
        """Tell whether a checkbox of the form is ticked."""
        return checkbox in self.form

    def reference(self, kind: str, **values: object) -> str:
        """Seal values into text for a URL or a form, which only this session can follow."""
        return self.session.reference(self.ledger, kind, **values)

    def follow(self, kind: str, reference: str) -> dict[str, Any]:
        """Return the values that were sealed into a reference of this kind."""
        return self.session.follow(self.ledger, kind, reference)

    def subject_url(self, subject: str, page: str = "", **values: object) -> str:
        """Return the URL of one of a subject's pages. The subject and the other values are sealed into it."""
        reference = self.reference("subject", subject=subject, **values)
        return f"/subjects/{reference}{page}"

    def subject_of(self, reference: str) -> str:
        """Return the subject that the reference in such a URL stands for."""
        return str(self.follow("subject", reference)["subject"])

    def page(self, template: str, status: int = 200, **values: object) -> Response:
        """Answer with a template, which is also given `visit` and `now`."""
        now = self.ledger.config.clock.now()
        return render(template, status, root=self.root, visit=self, now=now, **values)

    @cached_property
    def _permissions(self) -> Permissions:
        return Permissions(self)


async def admit(request: Request) -> Visit:
    """Check the session and, for a form, its origin, its CSRF token, and that it was not carried out just now."""
    service = request.app.state.service
    service.follow_settings()
    signed_in = await run_in_threadpool(sessions.current, service, request)
    if signed_in is None:
        raise Unauthenticated("Sign in first.")
    session, bearer, label = signed_in
    count_request(request, bearer)

    form = {}
    if request.method == "POST":
        form = await read_form(request, may_upload=True)
        if not session.has_csrf_token(form.get("csrf", "")):
            raise Denied("That form is from another sign-in, so nothing was done.", "reload the page, and try again")

    visit = Visit(
        service=service,
        caller=Caller(bearer.principal, bearer.principal.tenant, session.purpose),
        jobs=request.app.state.jobs,
        received=bearer.version,
        session=session,
        label=label,
        root=root_of(request),
        form=form,
    )
    request.state.visit = visit  # so that the page of a failure can show the menu
    await double_clicks.claim(visit.ledger, request, form)
    return visit


# A page that takes one of these is reached only by someone who has signed in.
Visitor = Annotated[Visit, Depends(admit)]
