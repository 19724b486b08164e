"""Fetches one file over HTTP, whole and with the right checksum, or says why not."""

import hashlib
import http.client
import os
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from typing import IO

from edged import __version__
from edged.errors import ModelError, NotFoundError, ResourceExhaustedError, SettingsError, UnavailableError

# Told what is happening, the bytes done so far, and their total if that is known.
Progress = Callable[[str, int, int | None], None]

MAX_BYTES = 2**31  # a flatbuffer's own limit
_STEP = 256 << 10


def download(url: str, file: IO[bytes], progress: Progress, sha256: str | None = None) -> None:
    """Raises UnavailableError where the network or the server is at fault."""
    digest = hashlib.sha256()
    for chunk in _chunks(url, progress):
        digest.update(chunk)
        file.write(chunk)
    file.flush()
    check_digest(url, digest.hexdigest(), sha256)


def check_digest(source: str, found: str, expected: str | None) -> None:
    if expected is not None and found != expected:
        raise ModelError(
            f"{source} has the SHA-256 {found}, and {expected} was expected: it is another file, "
            "or was changed on the way, as by a proxy's login page; nothing was installed"
        )


def _chunks(url: str, progress: Progress) -> Iterator[bytes]:
    """A generator, so that a full disk in the caller is not taken for a fault of the network."""
    done, patience = 0, _patience()
    try:
        request = urllib.request.Request(url, headers={"User-Agent": f"edged/{__version__}"})
        with urllib.request.urlopen(request, timeout=patience) as response:
            total = response.length
            while chunk := response.read1(_STEP):
                done += len(chunk)
                if max(done, total or 0) > MAX_BYTES:
                    raise ResourceExhaustedError(f"{url} is larger than 2 GiB, the limit for a model")
                progress("downloading", done, total)
                yield chunk
    except urllib.error.HTTPError as error:
        error.close()
        if error.code in (404, 410):
            raise NotFoundError(f"{url} does not exist (HTTP {error.code}); check the address") from error
        raise UnavailableError(f"cannot download {url}: the server answered HTTP {error.code}") from error
    except (http.client.InvalidURL, ValueError) as error:
        raise SettingsError(f"{url!r} is not a usable URL: {error}") from error
    except urllib.error.URLError as error:
        raise UnavailableError(f"cannot download {url}: {error.reason}") from error
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(f"the download of {url} broke off after {done:,} bytes: {error!r}") from error
    if total is not None and done < total:
        raise UnavailableError(f"the download of {url} broke off after {done:,} of {total:,} bytes")


def _patience() -> float:
    """Seconds of silence to bear. The variable is the one that Hugging Face's own client reads."""
    text = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or "30"
    if not text.isdecimal() or not int(text):
        raise SettingsError(f"HF_HUB_DOWNLOAD_TIMEOUT is {text!r}; expected whole seconds, such as 30")
    return int(text)
