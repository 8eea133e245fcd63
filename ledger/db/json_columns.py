"""The shapes of JSON columns in tables.py. Nothing checks them at run time."""

from typing import Any

from typing_extensions import TypedDict  # before Python 3.12, pydantic refuses the one in typing

LossesBySegment = dict[str, dict[str, int]]  # by segment id, as text; then by reason


class JobRequest(TypedDict):
    """What a job was asked to do, and the id of the request that asked."""

    order: Any  # the fields of an Order
    request_id: str | None


class AlertState(TypedDict):
    """How many messages a webhook has been sent about a condition, and what the last one said."""

    sent: int
    was: dict[str, Any]
