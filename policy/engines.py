"""The two engines that run a bundle: regopy in this process, and an OPA server."""

import json
import re
import threading
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

from sourcekeep.errors import MissingExtra, PolicyUnavailable
from sourcekeep.policy.address_space import require_room_for_regopy
from sourcekeep.policy.bundle import ENTRY_POINTS, Bundle

# regopy gives wrong answers when it is used from two threads at once.
_REGOPY = threading.Lock()
# A call of a built-in function from a family in which some can answer differently for the same input. `with` can put
# one in another's place.
_MAY_VARY = re.compile(
    r"\b(?:time|rand|uuid|http|net|opa|io|crypto|json)\s*(?:\[|(?:\.\s*\w+\s*)+[(\[])|\bwith\s+\S+\s+as\s"
)
_CACHED_ANSWERS = 4096
_LONGEST_CACHED_INPUT = 2048  # characters of JSON


class Engine(Protocol):
    """Something that runs one bundle."""

    bundle: Bundle
    remote: bool  # whether each question crosses the network

    def evaluate(self, rule: str, document: Mapping[str, Any]) -> Any:
        """Return a rule's value for an input, or None where it is undefined. Any failure raises PolicyUnavailable.

        The value may be shared, and must not be changed.
        """


class EmbeddedEngine:
    """Runs a bundle with regopy. If the bundle's answers depend on the input alone, the latest are cached."""

    remote = False

    def __init__(self, bundle: Bundle):
        require_room_for_regopy()
        from regopy import Interpreter, LogLevel, RegoError

        self.bundle = bundle
        cache_size = _CACHED_ANSWERS
        if _MAY_VARY.search(bundle.text):
            cache_size = 0
        self._ask_cached = lru_cache(cache_size)(self._ask)

        entry_points = [f"{bundle.package}/{rule}" for rule in ENTRY_POINTS]
        with _REGOPY:
            self._rego = Interpreter()
            self._rego.log_level = LogLevel.NONE  # it logs to standard output
            try:
                self._rego.add_module("policy.rego", bundle.text)
                self._plan = self._rego.build(None, entry_points)
                compiled = self._plan.ok()
            except RegoError:
                compiled = False
        if not compiled:
            raise PolicyUnavailable("The policy does not compile.", "sourcekeep policy check")

    def evaluate(self, rule: str, document: Mapping[str, Any]) -> Any:
        term = json.dumps(document, ensure_ascii=False)
        if len(term) > _LONGEST_CACHED_INPUT:
            return self._ask(rule, term)
        return self._ask_cached(rule, term)

    def has_built_in(self, function: str) -> bool:
        """Tell whether regopy has a built-in function of this name."""
        with _REGOPY:
            return bool(self._rego.is_builtin(function))

    def _ask(self, rule: str, term: str) -> Any:
        from regopy import RegoError

        with _REGOPY:
            try:
                # set_input() confuses strings that hold quotes or NUL, and wraps integers.
                self._rego.set_input_term(term)
                output = self._rego.query_bundle_entrypoint(self._plan, f"{self.bundle.package}/{rule}")
                if output.ok():
                    return next(iter(output[0].expressions), None)
            except (RegoError, ValueError):
                pass
        raise PolicyUnavailable(f"The policy's rule '{rule}' failed, which denies.", "sourcekeep policy check")


class ServerEngine:
    """Runs a bundle on an OPA server. No answer is cached: a server that has stopped must deny at once."""

    remote = True

    def __init__(self, bundle: Bundle, url: str, token: str | None = None, ca_file: Path | None = None):
        try:
            from opa_client.opa import OpaClient
        except ImportError:
            raise MissingExtra("An OPA server", "opa") from None
        if ca_file and not ca_file.is_file():
            raise PolicyUnavailable(
                f"The file {ca_file} does not exist, so the OPA server cannot be asked, which denies.",
                "correct policy.opa_ca_file in sourcekeep.toml",
            )
        self.bundle = bundle
        self._url = url
        self._client = OpaClient(token=token, retries=1, timeout=5)
        # The client itself takes only a host and a port, and neither a path nor an authority.
        server = url.rstrip("/").removesuffix("/v1")
        self._client.root_url = f"{server}/v1"
        if ca_file:
            self._client._session.verify = str(ca_file)
        # Otherwise even loopback calls go through HTTP_PROXY.
        self._client._session.trust_env = False

    def evaluate(self, rule: str, document: Mapping[str, Any]) -> Any:
        package = self.bundle.package
        try:
            answer = self._client.query_rule(document, package, rule)
            if "result" not in answer:  # a new or restarted server does not have the policy yet
                self._client.update_policy_from_string(self.bundle.text, package, rego_compat=False)
                answer = self._client.query_rule(document, package, rule)
            return answer.get("result")
        except Exception as error:  # the client lets requests' exceptions through beside its own
            cause, fix = _cause_and_fix(error)
            raise PolicyUnavailable(
                f"The OPA server at {self._url} gave no decision ({cause}), which denies.",
                f"{fix}; then: sourcekeep policy check",
            ) from error


def _cause_and_fix(error: Exception) -> tuple[str, str]:
    """Say why an OPA server gave no decision, and what to do about it."""
    from opa_client.errors import RegoParseError
    from requests.exceptions import HTTPError, SSLError

    if isinstance(error, SSLError):
        return "no trusted TLS connection", "name the authority that signed its certificate as policy.opa_ca_file"
    if isinstance(error, HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}", "check policy.opa_url and policy.opa_token_env in sourcekeep.toml"
    if isinstance(error, RegoParseError) and error.errors:
        return "; ".join(str(found.get("message")) for found in error.errors), "correct your Rego"
    return type(error).__name__, "start OPA, or correct policy.opa_url in sourcekeep.toml"
