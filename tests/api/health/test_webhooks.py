import json
from base64 import b64encode

import pytest
import standardwebhooks

from sourcekeep.api.health import webhooks
from sourcekeep.api.settings.schema import Webhook
from sourcekeep.errors import BadSetting

WEBHOOK = Webhook(url="http://127.0.0.1/hook", secret_env="SECRET")


@pytest.mark.parametrize("secret", ["plain words", "whsec_" + b64encode(b"plain words").decode()])
def test_a_receiver_accepts_the_signature_with_either_form_of_secret(monkeypatch, secret):
    monkeypatch.setenv("SECRET", secret)
    body = json.dumps({"store": "café"}, ensure_ascii=False).encode()
    headers = webhooks._signed_headers(WEBHOOK, "msg_1", body)
    assert standardwebhooks.Webhook(b"plain words").verify(body, headers) == {"store": "café"}


@pytest.mark.parametrize("secret", ["", "whsec_", "whsec_not base64"])
def test_a_secret_that_holds_no_key_is_refused(monkeypatch, secret):
    monkeypatch.setenv("SECRET", secret)
    with pytest.raises(BadSetting, match="SECRET"):
        webhooks.signing_key(WEBHOOK)
