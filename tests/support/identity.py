"""An identity provider that does as it is told, for the faults that a real one does not have on demand."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from joserfc import jwt
from joserfc.jwk import ECKey, KeySet

SETTINGS = """
[server]
public_url = "http://127.0.0.1"
[oidc]
issuer = "{url}"
audience = "keep-api"
client_id = "keep-console"
[[oidc.roles]]
value = "keepers"
roles = ["operator", "privacy"]
[[oidc.roles]]
value = "acme-audit"
tenant = "acme"
roles = ["auditor"]
"""


def new_key():
    return ECKey.generate_key("P-256", auto_kid=True)


class ScriptedProvider(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, clock):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.clock, self.url = clock, f"http://127.0.0.1:{self.server_port}"
        self.keys = [new_key()]
        self.metadata = {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/keys",
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "userinfo_endpoint": f"{self.url}/userinfo",
        }
        self.granted, self.userinfo = {}, {"sub": "u-7731"}
        self.status, self.asked = 200, Counter()
        self.may_answer = threading.Event()
        self.may_answer.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def token(self, key=None, alg="ES256", **changes):
        """Ada's access token. A claim that is given as None is left out."""
        now = int(self.clock.now())
        claims = {"iss": self.url, "aud": "keep-api", "sub": "u-7731", "iat": now, "exp": now + 3600}
        claims |= {"email": "ada.marmot@example.org", "groups": ["staff", "keepers"], **changes}
        key = key or self.keys[-1]
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": alg, "kid": key.kid}, present, key, algorithms=[alg])

    def stop(self):
        self.may_answer.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider = self.server
        provider.asked[self.path] += 1
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        provider.may_answer.wait(60)
        answers = {
            "/keys": KeySet(provider.keys).as_dict(),
            "/token": provider.granted,
            "/userinfo": provider.userinfo,
        }
        self.send_response(provider.status)
        self.end_headers()
        self.wfile.write(json.dumps(answers.get(self.path, provider.metadata)).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
