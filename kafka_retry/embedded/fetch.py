"""Fetches Kafka's jars from Maven Central, once, and checks them against pinned digests."""

import hashlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path
from urllib.request import urlopen

from rich.console import Console
from rich.progress import track

from kafka_retry.core.errors import ConfigError, Unavailable

_MAVEN_CENTRAL = "https://repo.maven.apache.org/maven2"


def jars(version: str) -> list[Path]:
    """The jars of a Kafka version, fetched if the cache lacks any."""
    pins = files(__package__) / "jars" / f"{version}.sha256"
    if not pins.is_file():
        raise ConfigError(f"no jars are pinned for Kafka {version}")
    digests = {path: digest for digest, path in map(str.split, pins.read_text().splitlines())}
    return fetch(digests, f"Apache Kafka {version}")


def fetch(digests: dict[str, str], what: str) -> list[Path]:
    """Files by their paths in a Maven repository, each with its SHA-256."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kafka-retry", "jars")
    missing = {path: want for path, want in digests.items() if _digest(cache / path) != want}
    if missing:
        with ThreadPoolExecutor(6) as pool:
            fetched = pool.map(partial(_fetch, cache), missing, missing.values())
            list(track(fetched, f"Fetching {what}", len(missing), console=Console(stderr=True)))
    return [cache / path for path in digests]


def _digest(jar: Path) -> str | None:
    return hashlib.sha256(jar.read_bytes()).hexdigest() if jar.exists() else None


def _fetch(cache: Path, path: str, digest: str) -> None:
    url = f"{os.environ.get('KAFKA_RETRY_MAVEN_URL', _MAVEN_CENTRAL).rstrip('/')}/{path}"
    try:
        with urlopen(url, timeout=60) as response:
            content = response.read()
    except (OSError, ValueError) as error:
        hint = "KAFKA_RETRY_MAVEN_URL can name a mirror"
        raise Unavailable(f"cannot fetch {path}: {error}; {hint}") from None
    if hashlib.sha256(content).hexdigest() != digest:
        raise Unavailable(f"the checksum of {path} is not the pinned one")
    jar = cache / path
    jar.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=jar.parent, delete=False) as part:
        part.write(content)
    os.replace(part.name, jar)
