"""The route that an OpenTelemetry exporter sends its spans to."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from sourcekeep.api.http import otlp
from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Name
from sourcekeep.api.http.guard import GuardedRoute
from sourcekeep.api.operations import traces


class _OtlpRoute(GuardedRoute):
    def refusal(self, request: Request, problem: Response) -> Response:
        return otlp.failure(request, problem)


def _documented(description: str) -> dict[str, Any]:
    content = {
        otlp.JSON: {"schema": {"type": "object"}},
        otlp.PROTOBUF: {"schema": {"type": "string", "format": "binary"}},
    }
    return {"description": description, "content": content}


routes = APIRouter(prefix="/v1", tags=["traces"], route_class=_OtlpRoute)


@routes.post(
    "/traces",
    openapi_extra={"requestBody": _documented("An ExportTraceServiceRequest, which may be compressed with gzip")},
    responses={
        200: _documented("An ExportTraceServiceResponse. Its partial success counts the spans that were rejected."),
        "4XX": _documented("Refused, with a google.rpc.Status"),
        503: _documented("Unavailable for now, with a google.rpc.Status. Send the request again."),
    },
)
async def export_traces(call: Authenticated, request: Request, subject: Name | None = None) -> Response:
    """Record the messages in OpenTelemetry spans, as OTLP over HTTP. Sending a span again adds nothing.

    `subject` is for spans whose trace has no `user.id`. A span that needs those above it waits for them, sealed.
    """
    max_bytes = call.service.settings.limits.max_request_bytes
    export = await run_in_threadpool(otlp.decode, request, await request.body(), max_bytes)
    rejections = await run_in_threadpool(traces.receive, call, export, subject)
    return otlp.success(request, rejections.spans, rejections.reasons)
