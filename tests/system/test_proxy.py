"""The server behind nginx as the manual sets it up, with TLS and a path prefix, and a certified OpenID provider."""

import asyncio
import json
import os
import re
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx2 as httpx
import pytest
import trustme
from playwright.sync_api import expect

from sourcekeep import Capture, Client, errors
from support.browser import chromium
from support.keep import PEOPLE, SOURCEKEEP
from support.outside import ROOT, free_port, listening, missing, need, wait_for

SECRET = "only for tests, with +%: in it"
SETTINGS = """
[server]
public_url = "{url}"
[oidc]
issuer = "{issuer}"
audience = "{url}"
client_id = "console"
client_secret_env = "OIDC_CLIENT_SECRET"
ca_file = "{ca_file}"
[[oidc.roles]]
value = "keepers"
roles = ["operator", "privacy", "auditor", "admin"]
[[oidc.roles]]
claim = "sub"
value = "bot"
roles = ["agent", "operator"]
"""


@contextmanager
def running(command, port):
    with subprocess.Popen(command) as process:
        try:
            wait_for(lambda: listening(port) or process.poll() is not None)
            assert process.poll() is None
            yield
        finally:
            process.kill()


def nginx(folder, port, pem, upstream):
    [server] = re.findall(r"(?s)```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text())
    server = server.replace("listen 443", f"listen 127.0.0.1:{port}").replace("http://127.0.0.1:8750", upstream)
    server = re.sub(r"/etc/ssl/[^;]*", str(pem), server)
    spools = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    process = "daemon off; master_process off; pid pid; error_log stderr; events {}"
    (folder / "nginx.conf").write_text(f"{process} http {{ access_log off; {spools} {server} }}")
    return running([need("nginx"), "-p", folder, "-c", "nginx.conf"], port)


def provider(port, pem, url):
    if not (ROOT / "tests/oidc/node_modules").exists():
        missing("the OpenID provider is not installed: npm install --prefix tests/oidc")
    options = {"port": port, "pem": str(pem), "redirectUri": f"{url}/sign-in/callback", "secret": SECRET}
    return running([need("node"), ROOT / "tests/oidc/provider.mjs", json.dumps(options | {"audience": url})], port)


@pytest.fixture
def site(served, tmp_path, monkeypatch):
    """To a browser, the provider's `localhost` and the proxy's `127.0.0.1` are different sites."""
    authority, ca_file, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.write_to_path(pem)
    with ExitStack() as stack:
        port = free_port()
        stack.enter_context(nginx(tmp_path, port, pem, served.url))
        url, provider_port = f"https://127.0.0.1:{port}/sourcekeep", free_port()
        stack.enter_context(provider(provider_port, pem, url))
        issuer = f"https://localhost:{provider_port}"

        monkeypatch.setenv("OIDC_CLIENT_SECRET", SECRET)
        served.keep.configure(SETTINGS.format(url=url, issuer=issuer, ca_file=ca_file))
        served.client("privacy", "agent").append(PEOPLE)  # It passes no proxy, and makes the server read its settings.
        served.keep.build("notes")
        http = stack.enter_context(httpx.Client(verify=ssl.create_default_context(cafile=ca_file), trust_env=False))
        yield SimpleNamespace(url=url, issuer=issuer, ca_file=ca_file, http=http)


def test_a_person_signs_in_and_uses_the_console(site, served):
    def click(text):
        with page.expect_navigation() as arrival:
            page.locator("a, button").filter(has_text=re.compile(f"^{text}")).first.click()
        assert arrival.value.ok and page.url.startswith(f"{site.url}/"), text

    def sign_in(user):
        page.get_by_role("button", name="Use single sign-on").click()
        page.get_by_label("User").fill(user)
        page.keyboard.press("Enter")

    requested, faults = [], []
    with chromium() as browser:
        page = browser.new_page(ignore_https_errors=True)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(site.url)
        sign_in("eve")
        expect(page.get_by_role("alert")).to_contain_text("gives you no role", timeout=30_000)
        page.context.clear_cookies()

        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        sign_in("ada")
        expect(page.locator("footer")).to_contain_text("ada@example.org", timeout=30_000)
        [cookie] = [each for each in page.context.cookies() if each["domain"] == "127.0.0.1"]
        assert [cookie[name] for name in ("path", "secure", "httpOnly", "sameSite")] == [
            "/sourcekeep",
            True,
            True,
            "Strict",
        ]
        for step in ("Subjects", "alice-s", "Preview the erasure", "Erase for good", "Audit"):
            click(step)
        expect(page.locator("tr", has_text="erase").first).to_contain_text("ada@example.org")

        copy = {"Cookie": f"{cookie['name']}={cookie['value']}"}
        assert site.http.get(f"{site.url}/audit", headers=copy).status_code == 200
        click("Sign out")
        assert site.http.get(f"{site.url}/audit", headers=copy).headers["location"] == "/sourcekeep/sign-in"
    assert not faults and len(served.keep.texts()) == 2
    assert [url for url in requested if not url.startswith((site.url, site.issuer))] == []

    # A browser that sends no Sec-Fetch-Site is judged by its origin, though the proxy has changed the host.
    origins = site.url.removesuffix("/sourcekeep"), site.issuer
    form = {"token": served.agent}
    replies = [site.http.post(f"{site.url}/sign-in", data=form, headers={"Origin": origin}) for origin in origins]
    assert [reply.status_code for reply in replies] == [303, 403]


def test_programs_use_the_api_with_either_kind_of_token(site, served, monkeypatch):
    import mcp

    request = {"grant_type": "client_credentials", "resource": site.url, "client_id": "bot", "client_secret": SECRET}
    token = site.http.post(f"{site.issuer}/token", data=request).json()["access_token"]
    site.http.headers["Authorization"] = f"Bearer {token}"
    started = site.http.post(f"{site.url}/v1/stores/notes/drills")
    assert site.http.get(started.url.join(started.headers["location"])).json()["id"] == started.json()["id"]
    assert site.http.get(f"{site.url}/v1/stores/").headers["location"] == f"{site.url}/v1/stores"
    assert site.http.get(f"{site.url}/openapi.json").json()["servers"] == [{"url": "/sourcekeep"}]

    with Client(site.url, token) as client, pytest.raises(errors.Unreachable, match="certificate"):
        client.stores()
    with pytest.raises(errors.UsageError, match="holds no certificate"):
        Client(site.url, token, ca_file=__file__)
    with Client(site.url, token, tenant="default", ca_file=site.ca_file) as client:
        assert client.wait(started.json()["id"]).state == "succeeded"
        assert len(client.items("notes", subject="alice-s")) == 3
        assert (
            client.append([{"subject": "carl", "text": "Long. " * 200_000}]).events == 1
        )  # nginx allows 1 MiB by itself

    monkeypatch.setenv("SOURCEKEEP_CA_FILE", str(site.ca_file))
    for name, each in (("theirs", token), ("ours", served.agent)):
        with Capture(site.url, each, spool=served.spool) as capture:
            capture.record("Hello.", subject=name)
            assert capture.flush() and served.said("--subject", name) == [("user", "Hello.")]

    async def recall():
        environment = {**os.environ, "SOURCEKEEP_URL": site.url, "SOURCEKEEP_TOKEN": token}
        server = mcp.StdioServerParameters(command=SOURCEKEEP, args=["mcp", "--store", "notes"], env=environment)
        async with mcp.Client(mcp.stdio_client(server, errlog=subprocess.DEVNULL)) as client:
            return await client.call_tool("recall", {"query": "order", "subject": "alice-s"})

    assert "QX-7F3K" in asyncio.run(recall()).content[0].text
