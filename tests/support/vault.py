"""A real Vault on file storage and loopback, with a token that has only the documented policy."""

import json
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import hvac

from support.outside import ROOT, free_port, listening, need, wait_for
from support.private_ca import PrivateCa


class Vault:
    def __init__(self):
        self._program, self.port, self._folder = need("vault"), free_port(), Path(tempfile.mkdtemp(prefix="vault-"))
        self.url, self._unseal_key = f"http://127.0.0.1:{self.port}", None
        self.ca, tls_address = PrivateCa(self._folder), f"127.0.0.1:{free_port()}"
        self.tls_url = f"https://{tls_address}"
        tls = {"address": tls_address, "tls_cert_file": str(self.ca.cert_file), "tls_key_file": str(self.ca.key_file)}
        listener = [{"tcp": tls}, {"tcp": {"address": f"127.0.0.1:{self.port}", "tls_disable": True}}]
        storage = {"file": {"path": str(self._folder / "data")}}
        (self._folder / "vault.json").write_text(
            json.dumps({"listener": listener, "storage": storage, "disable_mlock": True, "disable_clustering": True})
        )
        self.admin = hvac.Client(self.url)
        self.admin.session.trust_env = False
        self.start()
        made = self.admin.sys.initialize(1, 1)
        self._unseal_key, self.admin.token = made["keys"][0], made["root_token"]
        self.unseal()
        self.admin.sys.enable_secrets_engine("kv", "secret", options={"version": "2"})
        self.admin.sys.enable_secrets_engine("transit")
        self.admin.sys.create_or_update_policy("sourcekeep", (ROOT / "deploy" / "vault-policy.hcl").read_text())
        self.token = self.admin.auth.token.create(policies=["sourcekeep"])["auth"]["client_token"]
        wait_for(lambda: self._mounted("secret"))

    def new_mount(self, **settings):
        """Enable another KV mount with these settings, on which the token may do the same, and return its name."""
        name = f"kv{uuid.uuid4().hex[:8]}"
        self.admin.sys.enable_secrets_engine("kv", name, options={"version": "2"})
        wait_for(lambda: self._mounted(name))
        self.admin.write_data(f"{name}/config", data=settings)
        policy = self.admin.sys.read_policy("sourcekeep")["rules"]
        rules = [line.replace('"secret/', f'"{name}/') for line in policy.splitlines() if '"secret/' in line]
        self.admin.sys.create_or_update_policy("sourcekeep", "\n".join([policy, *rules]))
        return name

    def start(self):
        command = [self._program, "server", f"-config={self._folder / 'vault.json'}"]
        environment = {**os.environ, "CHECKPOINT_DISABLE": "1", "GOGC": "400"}
        self._process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: listening(self.port))
        if self._unseal_key:
            self.unseal()

    def unseal(self):
        self.admin.sys.submit_unseal_key(self._unseal_key)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _mounted(self, name):
        try:
            return self.admin.read(f"{name}/config")
        except hvac.exceptions.InvalidRequest:
            return False
