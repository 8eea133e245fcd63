import json
import subprocess
from base64 import b64encode

import pytest
import standardwebhooks

from sourcekeep.api.health import webhooks
from sourcekeep.api.settings.schema import Webhook
from sourcekeep.errors import BadSetting

WEBHOOK = Webhook(url="http://127.0.0.1/hook", secret_env="SECRET")


KEY = b64encode(b"\xfb\xff a key that is padded").decode()


@pytest.mark.parametrize("secret", [f"whsec_{KEY}", KEY, KEY.rstrip("="), f"{KEY}\n", "0123456789abcdef" * 4])
def test_a_receiver_that_gives_the_same_secret_to_the_standards_library_accepts_the_signature(monkeypatch, secret):
    monkeypatch.setenv("SECRET", secret)
    body = json.dumps({"store": "café"}, ensure_ascii=False).encode()
    headers = webhooks._signed_headers(WEBHOOK, "msg_1", body)
    assert standardwebhooks.Webhook(secret).verify(body, headers) == {"store": "café"}


@pytest.mark.parametrize("secret", ["", "whsec_", "==", "whsec_not base64", "plain words", "abcde", "café"])
def test_a_secret_that_holds_no_key_is_refused(monkeypatch, secret):
    monkeypatch.setenv("SECRET", secret)
    with pytest.raises(BadSetting, match="SECRET"):
        webhooks.signing_key(WEBHOOK)


def test_the_advice_for_a_secret_in_plain_text_keeps_its_key(monkeypatch):
    monkeypatch.setenv("SECRET", "plain words")
    with pytest.raises(BadSetting) as refused:
        webhooks.signing_key(WEBHOOK)
    _, _, command = refused.value.next_step.partition(": ")
    monkeypatch.setenv("SECRET", subprocess.check_output(["sh", "-c", f"{command}; echo $SECRET"], text=True))
    assert webhooks.signing_key(WEBHOOK) == b"plain words"
