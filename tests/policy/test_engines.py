"""Reaching a real OPA server as companies run it, and doing without the embedded engine under a limit on memory."""

import json
import os
import subprocess

import pytest

from support.gateways import gateway
from support.keep import PEOPLE, SOURCEKEEP
from support.outside import Opa
from support.private_ca import PrivateCa


def test_opa_is_trusted_only_under_the_authority_that_is_named(keep):
    opa = Opa(PrivateCa(keep.home))
    try:
        keep.configure(f'[policy]\nopa_url = "{opa.url}"')
        assert "policy.opa_ca_file" in keep("events", exit=5)["error"]["next_step"]
        keep.configure('opa_ca_file = "ca.pem"')
        assert keep.ingest(PEOPLE)["events"] == 5
        PrivateCa(keep.folder).ca_file.replace(keep.home / "ca.pem")
        assert "TLS" in keep("events", exit=5)["error"]["message"]
        keep.edit_settings(opa.url, opa.url.replace("https", "http"))
        assert "https://" in keep("events", exit=1)["error"]["message"]
    finally:
        opa.stop()


def test_the_path_in_opas_url_is_kept(keep, opa):
    def route(path, headers):
        return path.startswith("/team/opa/") and path.removeprefix("/team/opa")

    with gateway(opa.port, route, (404, b"{}")) as url:
        keep.configure(f'[policy]\nopa_url = "{url}/team/opa/"')
        assert keep.ingest(PEOPLE)["events"] == 5
        keep.edit_settings("/team/opa/", "/team/opa/v1")
        assert len(keep.texts()) == 5
        keep.edit_settings("/team/opa/v1", "/wrong")
        assert "HTTP 404" in keep("events", exit=5)["error"]["message"]


def limited(keep, limit, *arguments):
    environment = {**os.environ, "SOURCEKEEP_HOME": str(keep.home), "SOURCEKEEP_KEYS": str(keep.keys)}
    command = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", SOURCEKEEP, *arguments, "--json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(
    ("limit", "command", "status"), [("-v 268435456", ["doctor"], 1), ("-d 8000000", ["serve", "--port=0"], 5)]
)
def test_a_limit_that_would_abort_the_embedded_engine_is_named_with_the_way_out(real, limit, command, status):
    returned, reply = limited(real, limit, *command)
    assert returned == status
    assert f"ulimit {limit}" in str(reply) and "policy.opa_url" in str(reply)


def test_with_an_opa_server_even_checking_a_policy_needs_no_embedded_engine(real, opa):
    (real.home / "rules").mkdir()
    (real.home / "rules/mine.rego").write_text('package sourcekeep\ndeny contains "no" if lower(input.purpose) == "x"')
    real.configure(f'[policy]\nopa_url = "{opa.url}"\nfolder = "rules"')
    status, reply = limited(real, "-v 8000000", "policy", "check")
    assert (status, reply["problems"]) == (0, [])


def test_an_opa_server_says_what_is_wrong_with_a_policy(keep, opa, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program: None)
    (keep.home / "rules").mkdir()
    (keep.home / "rules/mine.rego").write_text('package sourcekeep\ndeny contains "no" if nope(1)')
    keep.configure(f'[policy]\nopa_url = "{opa.url}"\nfolder = "rules"')
    assert "undefined function nope" in str(keep("policy", "check", exit=1)["problems"])
