"""Make a request look as its sender made it, though a proxy has changed its scheme, its host and perhaps its path.

The address comes from the setting server.public_url. No X-Forwarded header is relied on, since anyone can send one.
Routes know their paths without the prefix. A page puts `root` before each link, and this adds it to redirects.
"""

from urllib.parse import SplitResult, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sourcekeep.api.settings.wiring import Service


class PublicAddress:
    """ASGI middleware that gives each request the public address, and each Location header the path's prefix."""

    def __init__(self, app: ASGIApp, service: Service):
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        public_url = self._service.settings.server.public_url
        if scope["type"] != "http" or public_url is None:
            await self._app(scope, receive, send)
            return
        public = urlsplit(public_url.rstrip("/"))
        _readdress(scope, public)

        async def send_with_prefix(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                location = headers.get("location", "")
                if location.startswith("/"):
                    headers["location"] = public.path + location
            await send(message)

        await self._app(scope, receive, send_with_prefix)


def _readdress(scope: Scope, public: SplitResult) -> None:
    scope["scheme"] = public.scheme
    MutableHeaders(scope=scope)["host"] = public.netloc.lower()
    scope["root_path"] = public.path
    has_prefix = f"{scope['path']}/".startswith(f"{public.path}/")
    if not has_prefix:  # The proxy took it off, or the request passed no proxy, as a health check does.
        scope["path"] = public.path + scope["path"]
