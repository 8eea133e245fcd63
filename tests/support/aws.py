"""S3 and KMS, as moto plays them on loopback. No client can look for any other host, or for real credentials."""

import logging
import os
import secrets
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import pytest


class Aws:
    def __init__(self):
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self.server.start()
        self.environment = {
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server.get_host_and_port()[1]}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    @cache  # noqa: B019
    def client(self, service, region=None):
        import boto3

        return boto3.Session().client(service, region_name=region)

    def new_bucket(self, **options):
        name = f"bucket-{secrets.token_hex(4)}"
        self.client("s3").create_bucket(Bucket=name, **options)
        return Bucket(self.client("s3"), name)

    def new_key(self, region=None):
        return self.client("kms", region).create_key()["KeyMetadata"]["Arn"]


class Bucket:
    def __init__(self, s3, name):
        self.s3, self.name, self.url = s3, name, f"s3://{name}"

    def put(self, key, content):
        self.s3.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def get(self, key):
        return self.s3.get_object(Bucket=self.name, Key=key)["Body"].read()

    def names(self):
        return [each["Key"] for each in self.s3.list_objects_v2(Bucket=self.name).get("Contents", [])]


@contextmanager
def refusing(operation, code="AccessDenied", status=403):
    """Answer one kind of request as AWS does when a role may not make it."""
    from botocore.client import BaseClient
    from botocore.exceptions import ClientError

    send = BaseClient._make_api_call

    def answer(client, name, parameters):
        if name == operation:
            raise ClientError({"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}, name)
        return send(client, name, parameters)

    with patch.object(BaseClient, "_make_api_call", answer):
        yield


@pytest.fixture(scope="session")
def _moto():
    import botocore.session

    running = Aws()
    # Each command would read the services' descriptions anew, which takes longer than its requests.
    with patch.object(botocore.session, "create_loader", cache(botocore.session.create_loader)):
        yield running
    running.server.stop()


@pytest.fixture
def aws(_moto, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in _moto.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("sourcekeep.ledger.base.aws._ATTEMPTS", 1)  # to spare the pauses between them
    return _moto


@pytest.fixture
def bucket(aws):
    return aws.new_bucket()


@pytest.fixture
def quick_passphrases(monkeypatch):
    """The same scrypt with less memory, for tests that derive many keys."""
    from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

    monkeypatch.setattr("sourcekeep.ledger.keys.sealing.Scrypt", lambda *given, n, **more: Scrypt(*given, n=16, **more))
