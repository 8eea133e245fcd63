"""Clients of AWS, or of a service that speaks its protocols, and their errors in words.

Credentials, regions and endpoints are found as the AWS command line finds them, so Sourcekeep has no settings for them.
"""

from typing import Any, NamedTuple

from sourcekeep.errors import MissingExtra

_CONNECT_SECONDS = 5
_ATTEMPTS = 3
_SERVER_ERRORS = 500  # the first HTTP status that blames the service
_BUSY_CODES = ("Throttling", "ThrottlingException", "RequestTimeout")
_NO_CREDENTIALS = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class Problem(NamedTuple):
    """Why a request failed."""

    cause: str  # the end of a sentence
    advice: str | None = None
    code: str | None = None  # the service's own, if it refused the request
    is_outage: bool = False  # whether to try again may mend it


def client(service: str, *, patience: float, region: str | None = None) -> Any:
    """Return a new client of `s3` or `kms`, which waits `patience` seconds for an answer. Threads may share it."""
    try:
        import boto3
        from botocore.config import Config
    except ImportError:
        raise MissingExtra(service.upper(), "aws") from None

    retries = {"mode": "standard", "total_max_attempts": _ATTEMPTS}
    config = Config(connect_timeout=_CONNECT_SECONDS, read_timeout=patience, retries=retries)
    return boto3.Session().client(service, region_name=region, config=config)


def problem(error: Exception) -> Problem | None:
    """Describe an error of a client. Return None if it is any other kind of error."""
    try:
        from boto3.exceptions import S3UploadFailedError
        from botocore import exceptions
        from urllib3.exceptions import HTTPError
    except ImportError:
        return None

    if isinstance(error, S3UploadFailedError) and isinstance(error.__context__, Exception):
        error = error.__context__
    if isinstance(error, exceptions.ClientError):
        return _answer_as_problem(error.response)
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return Problem("no AWS credentials were found", _NO_CREDENTIALS)
    if isinstance(error, exceptions.NoRegionError):
        return Problem("no AWS region is set", "set AWS_DEFAULT_REGION")

    cause = " ".join(str(error).split()).rstrip(".")
    network_errors = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError)
    if isinstance(error, network_errors):
        advice = "check the network and AWS_ENDPOINT_URL, then try again"
        return Problem(f"the service cannot be reached ({cause})", advice, is_outage=True)
    if isinstance(error, exceptions.BotoCoreError):
        return Problem(cause, "check the AWS settings")
    if isinstance(error, ValueError) and cause.startswith("Invalid endpoint"):
        return Problem("the endpoint is not a URL", "write AWS_ENDPOINT_URL as in https://storage.example.com")
    return None


def _answer_as_problem(response: dict[str, Any]) -> Problem:
    fields = response.get("Error", {})
    code = str(fields.get("Code"))
    cause = f"the answer was {code}"
    if fields.get("Message"):
        cause += f" ({fields['Message'].rstrip('.')})"

    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if status >= _SERVER_ERRORS or code in _BUSY_CODES:
        return Problem(cause, "try again later", code, is_outage=True)
    return Problem(cause, code=code)
