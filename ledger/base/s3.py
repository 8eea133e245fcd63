"""Objects in S3, or in a store that speaks its protocol.

An object appears only once all of it has arrived, so an interrupted upload leaves the earlier one, or none.
"""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from sourcekeep.errors import NotFound, StorageFailure, UsageError
from sourcekeep.ledger.base import aws, leases

SCHEME = "s3://"
_BUCKET_NAME = re.compile(r"[\w.-]{1,255}", re.ASCII)
_PATIENCE_SECONDS = 60
_BUFFER_BYTES = 256 << 10


class S3Failure(StorageFailure):
    """A request to S3 failed."""

    def __init__(self, url: "S3Url", problem: aws.Problem):
        advice = problem.advice or "check the credentials, and what they may do in the bucket"
        super().__init__(f"{url} cannot be used: {problem.cause}.", advice)
        self.problem = problem


class NoSuchObject(NotFound):
    """The bucket exists, but has no object of this name."""


@dataclass(frozen=True)
class _Bucket:
    name: str

    @cached_property
    def client(self) -> Any:
        return aws.client("s3", patience=_PATIENCE_SECONDS)


class Details(NamedTuple):
    """What is known of an object without reading it."""

    size: int
    metadata: dict[str, str]


@dataclass(frozen=True)
class S3Url:
    """An object, or a prefix that stands for a folder. A method that has the name of one of Path's does the same."""

    _bucket: _Bucket = field(repr=False)  # The URLs that derive from this one share its connections.
    key: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read s3://BUCKET/KEY. As with the AWS command line, nothing in the key is escaped."""
        bucket, _, key = text[len(SCHEME) :].partition("/")
        if not _BUCKET_NAME.fullmatch(bucket):  # It is not quoted, since it may have credentials in it.
            raise UsageError("An S3 URL does not start with a bucket's name.", "write it as s3://BUCKET/KEY")
        return cls(_Bucket(bucket), key)

    def __str__(self) -> str:
        return f"{SCHEME}{self._bucket.name}/{self.key}"

    def __truediv__(self, name: str) -> Self:
        if self.names_folder:
            return replace(self, key=self.key + name)
        return replace(self, key=f"{self.key}/{name}")

    @property
    def name(self) -> str:
        """The last part of the key."""
        return self.key.rstrip("/").rpartition("/")[2]

    @property
    def names_folder(self) -> bool:
        """Whether it is written so that it can only be a prefix."""
        return not self.key or self.key.endswith("/")

    # Reading

    def details(self) -> Details | None:
        """Return an object's size and metadata, or None if the bucket has no such object."""
        if self.names_folder:
            return None
        try:
            reply = self._request("get_object")  # The answer to a HEAD would not say why it failed.
        except NoSuchObject:
            return None
        reply["Body"].close()
        return Details(size=reply["ContentLength"], metadata=reply.get("Metadata", {}))

    def exists(self) -> bool:
        """Return whether there is such an object. Raise if that cannot be told, or if the bucket is missing."""
        return self.details() is not None

    def open(self, mode: str = "rb") -> IO[bytes]:
        """Return a stream of the object, which can seek. It fetches what is read, and writes nothing to disk."""
        return io.BufferedReader(_Download(self), _BUFFER_BYTES)

    def read_bytes(self) -> bytes:
        """Return all of the object."""
        with self.open() as stream:
            return stream.read()

    def list_objects(self) -> dict[Self, int]:
        """Return the objects under this prefix, at any depth, with their sizes."""
        prefix = (self / "").key
        sizes = {}
        with self._explaining():
            for page in self._pages("list_objects_v2", prefix):
                for entry in page.get("Contents", []):
                    sizes[replace(self, key=entry["Key"])] = entry["Size"]
        return {url: size for url, size in sizes.items() if not url.names_folder}

    # Writing

    def write_bytes(self, data: bytes) -> None:
        """Create or replace the object."""
        leases.require_held()
        self._request("put_object", Body=data)

    def upload(self, file: Path, metadata: Mapping[str, str]) -> None:
        """Create or replace the object from a file of any size."""
        leases.require_held()
        with self._explaining():
            self._bucket.client.upload_file(str(file), self._bucket.name, self.key, {"Metadata": dict(metadata)})

    def unlink(self) -> None:
        """Delete the object."""
        self._request("delete_object")

    def delete_earlier_versions(self, *headers: bytes) -> None:
        """Delete what a bucket with versioning has kept of the replaced objects that start with one of these."""
        for version in self._earlier_versions():
            with self._explaining(), closing(self._request("get_object", VersionId=version)["Body"]) as body:
                beginning = body.read(max(map(len, headers)))
            if beginning.startswith(headers):
                self._request("delete_object", VersionId=version)

    def _earlier_versions(self) -> list[str]:
        try:
            with self._explaining():
                pages = list(self._pages("list_object_versions", self.key))
        except S3Failure as failure:
            if failure.problem.code == "NotImplemented":  # This store keeps no versions.
                return []
            raise
        versions = [version for page in pages for version in page.get("Versions", [])]
        return [version["VersionId"] for version in versions if version["Key"] == self.key and not version["IsLatest"]]

    # Requests

    def _request(self, operation: str, **parameters: Any) -> Any:
        with self._explaining():
            send = getattr(self._bucket.client, operation)
            return send(Bucket=self._bucket.name, Key=self.key, **parameters)

    def _pages(self, operation: str, prefix: str) -> Any:
        return self._bucket.client.get_paginator(operation).paginate(Bucket=self._bucket.name, Prefix=prefix)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            problem = aws.problem(error)
            if problem is None:
                raise
            if problem.code == "NoSuchBucket":
                advice = "create it, or check its name and AWS_ENDPOINT_URL"
                raise NotFound(f"There is no bucket {SCHEME}{self._bucket.name}.", advice) from error
            if problem.code == "NoSuchKey":
                raise NoSuchObject(f"There is no object {self}.") from error
            if problem.code == "PreconditionFailed":
                problem = aws.Problem("it was replaced while it was being read", "run the command again")
            raise S3Failure(self, problem) from error


class _Download(io.RawIOBase):
    """Reads one version of an object through one request, and makes another after a seek or a broken connection."""

    def __init__(self, url: S3Url):
        self._body: Any = None  # the reply that is being read, which stands at `_position`
        self._position = 0
        self._url = url
        reply = url._request("get_object")
        self._body = reply["Body"]
        self._size: int = reply["ContentLength"]
        self._etag = reply["ETag"]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        position = starts[whence] + offset
        if position < 0:
            raise OSError("A seek went before the start.")  # as with a file, which zipfile relies on
        if position != self._position:
            self._hang_up()
            self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        try:
            data = self._fetch(len(buffer))
        except S3Failure as failure:
            if not failure.problem.is_outage:
                raise
            self._hang_up()  # S3 closes a connection that lay idle while the reader was busy.
            data = self._fetch(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _fetch(self, size: int) -> bytes:
        if self._body is None:
            reply = self._url._request("get_object", Range=f"bytes={self._position}-", IfMatch=self._etag)
            self._body = reply["Body"]
        with self._url._explaining():
            data: bytes = self._body.read(size)
        return data

    def _hang_up(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None
