"""Decode OTLP's requests and encode its replies, in protobuf or JSON. See https://opentelemetry.io/docs/specs/otlp/."""

import zlib

import orjson
from fastapi import Request, Response
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from starlette.exceptions import HTTPException

from sourcekeep.api.http import json_bodies, protobuf_size
from sourcekeep.errors import BadInput, TooLarge
from sourcekeep.ledger.importers.fields import Json, JsonObject

PROTOBUF = "application/x-protobuf"
JSON = "application/json"
_LEVELS = ("resourceSpans", "scopeSpans", "spans")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_MAX_MESSAGES = 500_000  # A span is one, and each of its attributes is two.
_MOST_REASONS_TOLD = 5


def decode(request: Request, body: bytes, max_bytes: int) -> JsonObject:
    """Return a request's spans as OTLP writes them in JSON. `max_bytes` is the limit after decompression."""
    media_type = _media_type(request)
    if media_type not in (PROTOBUF, JSON):
        raise HTTPException(415, f"The Content-Type must be {PROTOBUF} or {JSON}.")
    body = _decompress(body, request.headers.get("content-encoding", "identity"), max_bytes)
    if media_type == PROTOBUF:
        return _from_protobuf(body)
    export = json_bodies.parse(body or b"{}", bulk=True)
    _check_shape(export, _LEVELS)
    return {"resourceSpans": export.get("resourceSpans")}


def success(request: Request, rejected: int, reasons: list[str]) -> Response:
    """Return the reply to a request that was taken in, whole or but for some spans."""
    reply = ExportTraceServiceResponse()
    if rejected:
        message = f"Some spans were not recorded whole: {'; '.join(reasons[:_MOST_REASONS_TOLD])}."
        reply.partial_success.CopyFrom(ExportTracePartialSuccess(rejected_spans=rejected, error_message=message))
    return _encode(request, reply, 200)


def failure(request: Request, problem: Response) -> Response:
    """Return one of our problem replies as the Status that OTLP asks for."""
    fields = orjson.loads(problem.body or b"{}")
    message = fields.get("detail", "")
    if next_step := fields.get("next_step"):
        message += f" Next: {next_step}"
    status = 400 if problem.status_code == 422 else problem.status_code
    reply = _encode(request, Status(message=message), status)
    for name, value in problem.headers.items():
        if not name.startswith("content-"):
            reply.headers[name] = value
    return reply


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _encode(request: Request, message: Message, status: int) -> Response:
    if _media_type(request) == PROTOBUF:
        return Response(message.SerializeToString(), status, media_type=PROTOBUF)
    return Response(orjson.dumps(json_format.MessageToDict(message)), status, media_type=JSON)


def _decompress(body: bytes, encoding: str, max_bytes: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity") or not body:
        return body
    if encoding not in ("gzip", "deflate"):
        raise HTTPException(415, "The Content-Encoding must be gzip or deflate, or be left out.")
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        plain = decompressor.decompress(body, max_bytes + 1)
    except zlib.error:
        raise BadInput(f"The body is not valid {encoding}.") from None
    if len(plain) > max_bytes:
        message = f"A request may have {max_bytes:,} bytes once it is decompressed (limits.max_request_bytes)."
        raise TooLarge(message, "send less in each request")
    if not decompressor.eof or decompressor.unused_data:
        raise BadInput(f"The body is not one whole stream of {encoding}.")
    return plain


def _from_protobuf(body: bytes) -> JsonObject:
    try:
        if protobuf_size.has_more_messages(body, ExportTraceServiceRequest.DESCRIPTOR, _MAX_MESSAGES):
            raise TooLarge(f"A request may hold {_MAX_MESSAGES:,} protobuf messages.", "send less in each request")
        return json_format.MessageToDict(ExportTraceServiceRequest.FromString(body))
    except DecodeError:
        raise BadInput("The body is not an ExportTraceServiceRequest in protobuf.") from None


def _check_shape(data: Json, levels: tuple[str, ...]) -> None:
    """Raise BadInput unless each level is a list of objects, or is left out. Unknown fields must be ignored."""
    if not isinstance(data, dict):
        raise BadInput("The body is not an ExportTraceServiceRequest: it, and each member of its lists, is an object.")
    if not levels or data.get(levels[0]) is None:
        return
    members = data[levels[0]]
    if not isinstance(members, list):
        raise BadInput(f"The body is not an ExportTraceServiceRequest: '{levels[0]}' must be a list.")
    for member in members:
        _check_shape(member, levels[1:])
