"""A file that a user names, which may be on this machine or in S3."""

from pathlib import Path

from sourcekeep.errors import UsageError
from sourcekeep.ledger.base import files, s3
from sourcekeep.ledger.base.s3 import S3Url

PathOrUrl = Path | S3Url


def parse(name: str) -> PathOrUrl:
    """Return what a name stands for. It must not have been through Path, which drops one of a URL's slashes."""
    if name.lower().startswith(s3.SCHEME):
        return S3Url.parse(name)
    return Path(name)


def check_setting(name: str) -> str:
    """Return a name from the settings as it is, or raise ValueError if it is a URL that cannot be used."""
    try:
        is_path = isinstance(parse(name), Path)
    except UsageError:
        is_path = True
    if is_path and "://" in name:
        raise ValueError("it must be a path, or look like s3://BUCKET/KEY")
    return name


def is_file(file: PathOrUrl) -> bool:
    """Return whether it is an ordinary file, or an object."""
    if isinstance(file, S3Url):
        return file.exists()
    return file.is_file()


def resolve(file: PathOrUrl) -> PathOrUrl:
    """Return the one name that all the names of a file share."""
    if isinstance(file, S3Url):
        return file
    return file.resolve()


def is_within(file: PathOrUrl, folder: PathOrUrl) -> bool:
    """Return whether a file is in a folder, at any depth."""
    if isinstance(folder, S3Url):
        return str(file).startswith(str(folder / ""))
    return isinstance(file, Path) and file.resolve().is_relative_to(folder.resolve())


def list_folder(folder: PathOrUrl) -> list[PathOrUrl]:
    """Return what is directly in a folder."""
    if isinstance(folder, S3Url):
        return [url for url in folder.list_objects() if url == folder / url.name]
    return list(folder.iterdir())


def require_object_name(url: S3Url) -> None:
    """Raise UsageError unless an object can be written under this URL."""
    if url.names_folder:
        raise UsageError(f"{url} is a folder.", f"add a file's name, as in {url / 'NAME'}")


def write_private(file: PathOrUrl, data: bytes) -> None:
    """Write a file that only its owner can read, or an object. A crash leaves the old content or the new."""
    if isinstance(file, S3Url):
        file.write_bytes(data)
    else:
        files.write_private(file, data)
