"""The client for one repository of a registry, by the OCI distribution specification.

Redirects are followed here and not by aiohttp, so that each hop is checked: a login or token goes only to the origin
that it was meant for, and nothing travels unencrypted except from one loopback address to another. Retries wait in
real time, as the network does.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from kubette.formats.urls import is_loopback
from kubette.node.images import manifests
from kubette.node.images.content import Digester
from kubette.node.images.credentials import Credential
from kubette.node.images.errors import ImageError

T = TypeVar("T")
RETRY_SECONDS: Sequence[float] = (0.5, 1, 2, 4)
MAX_RETRY_AFTER_SECONDS = 30
MAX_REDIRECTS = 10
TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=60)
_ACCEPT = {"Accept": ", ".join(manifests.MEDIA_TYPES)}
_REDIRECTS = (301, 302, 303, 307, 308)
_TEMPORARY = (408, 429, 500, 502, 503, 504)


class _Temporary(ImageError):
    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class _Unreachable(ImageError):
    pass


class NotFound(ImageError):
    pass


class _Denied(ImageError):
    pass


class _Token(msgspec.Struct):
    token: str | None = None
    access_token: str | None = None


class Repository:
    """`origin` is the registry that it mirrors, if it is a mirror. Among the `logins`, None is no login."""

    def __init__(
        self, http: aiohttp.ClientSession, root: str, name: str, origin: str | None, logins: Sequence[Credential | None]
    ) -> None:
        self._http, self._name, self._origin = http, name, origin
        try:
            self._url = URL(f"{root}/{name}")
        except ValueError as error:
            raise ImageError(f"invalid registry address: {error}") from None
        self._logins = logins
        self._login: Credential | None = None
        self._authorization: str | None = None
        self._may_lack_tls = origin is None and is_loopback(self._url.host)

    async def resolve(self, reference: str) -> tuple[str, bytes]:
        """The digest and content of a tag or digest. It comes first, and settles which login the repository takes."""
        denials = []
        for login in self._logins:
            self._login, self._authorization = login, None
            try:
                return await self.manifest(reference)
            except _Denied as error:
                denials.append(str(error))
        reasons = "; ".join(dict.fromkeys(denials))
        raise ImageError(f"pull access denied, repository does not exist or may require authorization: {reasons}")

    async def manifest(self, reference: str) -> tuple[str, bytes]:
        async def fetch() -> tuple[str, bytes]:
            async with self._get(f"manifests/{reference}", _ACCEPT) as response:
                data = await _document(response)
            stated = reference if ":" in reference else response.headers.get("Docker-Content-Digest", "")
            is_stated = stated.startswith(("sha256:", "sha384:", "sha512:"))
            digester = Digester(stated) if is_stated else Digester()
            await asyncio.to_thread(digester.update, data)
            manifests.parse_manifest(data)  # first, since the digest of a schema 1 manifest covers only a part
            if is_stated:
                digester.check()
            return digester.digest, data

        return await _retried(fetch)

    async def download(self, digest: str, size: int, write: Callable[[bytes], Awaitable[None]]) -> None:
        """Writes exactly `size` bytes. After a break it resumes where it was."""
        done = 0

        async def fetch() -> None:
            nonlocal done
            resume = {"Range": f"bytes={done}-"} if 0 < done < size else {}
            async with self._get(f"blobs/{digest}", resume) as response:
                position = done if response.status == 206 else 0  # a registry need not support ranges
                async for data in response.content.iter_any():
                    position += len(data)
                    if position > size:
                        raise ImageError(f"wrong size: expected {size} bytes, got more")
                    if position > done:
                        await write(data[done - position :])
                        done = position
            if done < size:
                raise _Temporary(f"wrong size: expected {size} bytes, got {done}")

        await _retried(fetch)

    @contextlib.asynccontextmanager
    async def _get(self, path: str, headers: Mapping[str, str]) -> AsyncIterator[aiohttp.ClientResponse]:
        async def send() -> aiohttp.ClientResponse:
            url = (self._url / path).with_query({"ns": self._origin} if self._origin else None)
            return await self._send(url, headers, self._authorization)

        with _network_errors():
            try:
                response = await send()
            except _Unreachable:
                if not self._may_lack_tls:
                    raise
                self._url, self._may_lack_tls = self._url.with_scheme("http"), False
                response = await send()
            self._may_lack_tls = False
            if response.status == 401 and _same_origin(response.url, self._url):  # also when a token has expired
                async with response:
                    challenges = response.headers.getall("WWW-Authenticate", [])
                    if not (authorization := await self._answer(challenges)):
                        raise await _refusal(response)
                self._authorization = authorization
                response = await send()
            async with response:
                if response.status not in (200, 206):
                    raise await _refusal(response)
                yield response

    async def _answer(self, challenges: Sequence[str]) -> str | None:
        offered = {scheme.lower(): rest for scheme, _, rest in (each.partition(" ") for each in challenges)}
        if "bearer" in offered:
            pairs = re.findall(r'(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))', offered["bearer"][:4096])
            return "Bearer " + await self._token({key.lower(): quoted or bare for key, quoted, bare in pairs})
        return self._login.basic if self._login and "basic" in offered else None

    async def _token(self, challenge: Mapping[str, str]) -> str:
        realm, login = URL(challenge.get("realm", "")), self._login
        query = {"scope": challenge.get("scope") or f"repository:{self._name}:pull"}
        query |= {"service": challenge["service"]} if "service" in challenge else {}
        if login and login.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": login.identity_token, "client_id": "kubette"}
            response = await self._request(realm, {}, form=query | grant)
        else:
            response = await self._send(realm.update_query(query), {}, login.basic if login else None)
        async with response:
            if response.status != 200:
                raise await _refusal(response)
            answer = manifests.decode(await _document(response), _Token, "token")
        if not (token := answer.token or answer.access_token):
            raise _Denied(f"{realm.host} gave no token")
        return token

    async def _send(self, url: URL, headers: Mapping[str, str], authorization: str | None) -> aiohttp.ClientResponse:
        first = url
        for _ in range(MAX_REDIRECTS + 1):
            own = {"Authorization": authorization} if authorization and _same_origin(url, first) else {}
            response = await self._request(url, {**headers, **own})
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                return response
            response.release()
            url = url.join(URL(response.headers["Location"], encoded=True))  # quoting it anew would break a signature
        raise ImageError(f"stopped after {MAX_REDIRECTS} redirects")

    async def _request(
        self, url: URL, headers: Mapping[str, str], form: Mapping[str, str] | None = None
    ) -> aiohttp.ClientResponse:
        if url.scheme not in ("http", "https") or not url.host:
            raise ImageError("the registry named an address that is not an HTTP URL")
        if is_loopback(url.host) and not is_loopback(self._url.host):
            raise ImageError(f"refusing {url.origin()}: a remote registry may not point to this machine")
        if url.scheme == "http" and not is_loopback(url.host):
            raise ImageError(f"refusing {url.origin()}: plain HTTP is only for loopback")
        try:
            method = "POST" if form else "GET"
            proxy = _proxy_for(url)
            return await self._http.request(method, url, headers=headers, data=form, proxy=proxy, allow_redirects=False)
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", error.certificate_error)
            raise ImageError(f"cannot trust {url.host}: {reason} (SSL_CERT_FILE names the trusted CAs)") from None
        except aiohttp.ClientConnectorError as error:
            raise _Unreachable(f"cannot connect to {error.host}:{error.port}: {error.os_error}") from None
        except aiohttp.ClientHttpProxyError as error:  # its own text has the proxy's password
            raise ImageError(f"the proxy refused {url.host}: {error.status} {error.message}") from None


def _proxy_for(url: URL) -> str | None:
    """aiohttp's own reading of the environment would also send the logins in ~/.netrc."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or is_loopback(url.host) or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


@contextlib.contextmanager
def _network_errors() -> Iterator[None]:
    """aiohttp's texts are not passed on whole, since they can have a signed URL."""
    try:
        yield
    except TimeoutError:
        raise _Temporary("the registry did not answer in time") from None
    except ValueError:
        raise ImageError("the registry or the proxy setting gave an invalid URL or header") from None
    except aiohttp.ClientError as error:
        raise _Temporary(f"the connection to the registry broke ({type(error).__name__})") from None


async def _retried(attempt: Callable[[], Awaitable[T]]) -> T:
    for seconds in RETRY_SECONDS:
        try:
            return await attempt()
        except _Temporary as error:
            if error.retry_after > MAX_RETRY_AFTER_SECONDS:
                raise
            await asyncio.sleep(max(seconds, error.retry_after))
    return await attempt()


async def _document(response: aiohttp.ClientResponse) -> bytes:
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        manifests.check_document_size(len(data), "registry's answer")
    return bytes(data)


async def _refusal(response: aiohttp.ClientResponse) -> ImageError:
    if response.status == 404:
        return NotFound("not found")
    message = f"{response.status} {response.reason} from {response.url.host}"
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        message += f": {msgspec.json.decode(await _document(response))['errors'][0]['message']:.300}"
    if response.status in _TEMPORARY:
        retry_after = response.headers.get("Retry-After", "")
        return _Temporary(message, float(retry_after) if retry_after.isdecimal() else 0)
    return _Denied(message) if response.status in (401, 403) else ImageError(message)
