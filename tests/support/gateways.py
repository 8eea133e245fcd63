"""What a company puts before a server on loopback: a gateway for HTTP, and a relay that ends TLS."""

import asyncio
import ssl
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def gateway(port, route, refusal):
    """Yield its URL. `route` gives the path to ask the server for, or None for the status and body in `refusal`."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = refusal
            if path := route(self.path, self.headers):
                with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as server:
                    server.request(self.command, path, body, dict(self.headers))
                    reply = server.getresponse()
                    status, answer = reply.status, reply.read()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = do_PUT = forward

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


async def start_relay(port, sent, ca=None):
    """Start a relay for gRPC, which speaks TLS if it has a `ca`. What its clients send is added to `sent`."""
    context = None
    if ca:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(ca.cert_file, ca.key_file)
        context.set_alpn_protocols(["h2"])

    async def copy(reader, writer, seen):
        with suppress(OSError), closing(writer):
            while data := await reader.read(65536):
                seen += data
                writer.write(data)

    async def relay(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(from_client, to_server, sent), copy(from_server, to_client, bytearray()))

    return await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
