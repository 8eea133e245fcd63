"""Routes for the Python client's capture: the key to seal to, and sealed batches."""

from pydantic import Field

from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import captured
from sourcekeep.api.operations.captured_intake import BatchReport

routes = router("capture")


class SealedBatch(Body):
    """Captured entries, which only the server can open."""

    entries: list[str] = Field(max_length=captured.MAX_ENTRIES, description="Each sealed with HPKE, in base64.")
    key: str | None = Field(default=None, description="The key that they are sealed to. Another tenant's gives 409.")
    sent: float | None = Field(default=None, description="Now, by the clock that gave the times of capture.")


@routes.get("/capture/key")
def capture_key(call: Authenticated) -> captured.CaptureKey:
    """Return the tenant's public key, which never changes."""
    return captured.capture_key(call)


@routes.post("/capture/batches")
def take_batch(call: Authenticated, body: SealedBatch) -> BatchReport:
    """Record captured entries, and answer once they are durable.

    Those that are not listed as waiting or refused need not be sent again.
    """
    return captured.take(call, body.entries, body.key, body.sent)
