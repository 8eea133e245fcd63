"""The shapes of JSON columns in tables.py. Nothing checks them at run time."""

from typing import Annotated, Any, NotRequired

from typing_extensions import TypedDict  # before Python 3.12, pydantic refuses the one in typing

from sourcekeep.results import AsSigned, DeletionStatement

StoredStatement = Annotated[DeletionStatement, AsSigned()]  # it will be signed, so pydantic must leave it as it is


class DeletionScope(TypedDict):
    """The rows that a deletion concerns. Its statement is shown to users, and so names none of them."""

    ids: list[int]  # of the segments that lose a key
    deferred: list[int]  # the ids of the segments that still await erasure
    stores: list[str]  # the id of each store in the statement, in the same order

    # Of an erasure that awaits an adopted store:
    subjects: NotRequired[list[str]]  # the keyed hashes of those whom it reaches
    recorded: NotRequired[int]  # when the last of its events was recorded


class JobRequest(TypedDict):
    """What a job was asked to do, and the id of the request that asked."""

    order: Any  # the fields of an Order
    request_id: str | None


class AlertState(TypedDict):
    """How many messages a webhook has been sent about a condition, and what the last one said."""

    sent: int
    was: dict[str, Any]
