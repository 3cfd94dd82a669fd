"""Requests to a registry: where they may go, how they log in, and what a refusal means."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Final

import httpx
import msgspec

from . import logins
from .description import SystemImageError
from .image import LARGEST_DOCUMENT, decode
from .references import Reference, is_loopback

_WAIT: Final = httpx.Timeout(60, connect=15)
_PASSING: Final = (408, 429, 500, 502, 503, 504)
_PARAMETER: Final = re.compile(r'(\w+)=(?:"([^"]*)"|([^,\s]*))')


class UnavailableError(SystemImageError):
    """The registry did not answer, or is busy. The same request may work later."""


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class _Problem(msgspec.Struct):
    message: str = ""


class _Problems(msgspec.Struct):
    errors: list[_Problem]


class Registry:
    """One repository of one. httpx drops `Authorization` at a redirect to another server."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        try:
            server = httpx.URL(f"https://{reference.server}")
        except httpx.InvalidURL as error:
            raise SystemImageError(f"its registry's address is not valid: {error}") from None
        self._is_local = is_loopback(server.host)
        self._scheme = "http" if self._is_local else "https"
        self._authorization = ""
        self._login: logins.Login | None = None
        self._logging_in = asyncio.Lock()
        self._client = httpx.AsyncClient(
            verify=_trust(reference.registry),
            trust_env=not self._is_local,  # A proxy's loopback is not ours.
            timeout=_WAIT,
            follow_redirects=True,
            headers={"User-Agent": "computerd", "Accept-Encoding": "identity"},
            event_hooks={"request": [self._check_destination]},
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, path: str, headers: dict[str, str]
    ) -> AsyncIterator[httpx.Response]:
        """A response of success, whose body is still to come."""
        try:
            used = self._authorization
            response = await self._send(method, path, headers)
            # A server that we were sent on to has no claim to the login.
            if response.status_code == 401 and _origin(response.url) == _origin(self._url(path)):
                await response.aclose()
                async with self._logging_in:
                    if self._authorization == used:
                        await self._log_in(response.headers.get("WWW-Authenticate", ""))
                response = await self._send(method, path, headers)
            async with contextlib.aclosing(response):
                await self._check(response)
                yield response
        except httpx.TransportError as error:
            raise self._unreachable(error) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise SystemImageError(f"its registry gave a bad answer: {error}") from None

    def _url(self, path: str) -> httpx.URL:
        reference = self._reference
        return httpx.URL(f"{self._scheme}://{reference.server}/v2/{reference.repository}/{path}")

    async def _send(self, method: str, path: str, headers: dict[str, str]) -> httpx.Response:
        async def send() -> httpx.Response:
            signed = {"Authorization": self._authorization} if self._authorization else {}
            request = self._client.build_request(method, self._url(path), headers=headers | signed)
            return await self._client.send(request, stream=True)

        response = await send()
        if response.status_code == 400 and self._scheme == "http" and not response.history:
            # That is how a server that wants TLS answers plain HTTP, or else a real refusal.
            with contextlib.suppress(httpx.ConnectError):
                self._scheme = "https"
                await response.aclose()
                return await send()
            raise SystemImageError(
                f"{self._reference.registry} refuses plain HTTP, and has no certificate that is "
                f"trusted here; {_HOW_TO_TRUST.format(self._reference.registry)}"
            )
        return response

    async def _check_destination(self, request: httpx.Request) -> None:
        url = request.url
        if url.scheme != "https" and not (self._is_local and is_loopback(url.host)):
            raise SystemImageError(f"its registry leads to {url.host} without HTTPS")

    async def _log_in(self, challenge: str) -> None:
        login = self._login = self._login or await asyncio.to_thread(logins.find, self._reference)
        if not challenge.lower().startswith("bearer"):
            self._authorization = login.basic if login else ""
            return
        given = {key.lower(): a or b for key, a, b in _PARAMETER.findall(challenge)}
        fields = {"scope": f"repository:{self._reference.repository}:pull"}
        fields |= {"service": given["service"]} if "service" in given else {}
        realm = httpx.URL(given.get("realm", ""))
        if login and login.is_token:
            fields |= {"grant_type": "refresh_token", "refresh_token": login.secret}
            fields |= {"client_id": "computerd"}
            asking = self._client.stream("POST", realm, data=fields, follow_redirects=False)
        else:
            headers = {"Authorization": login.basic} if login else {}
            asking = self._client.stream("GET", realm.copy_merge_params(fields), headers=headers)
        async with asking as response:
            await self._check(response)
            answer = decode(await document(response), _Token, "registry's token")
        if not re.fullmatch("[!-~]+", token := answer.token or answer.access_token):
            raise SystemImageError("its registry gave no valid token")
        self._authorization = f"Bearer {token}"

    async def _check(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        status, registry = response.status_code, self._reference.registry
        words = response.reason_phrase
        with contextlib.suppress(SystemImageError):
            problems = decode(await document(response), _Problems, "").errors
            words = "; ".join(each.message for each in problems)[:300] or words
        answer = f"{response.url.netloc.decode()} answers {status}, {words!r}"
        if status in _PASSING:
            raise UnavailableError(answer)
        if status == 404:
            raise SystemImageError(f"there is no {self._reference}, or it lacks a part: {answer}")
        if status in (401, 403):
            why = f"the login from {self._login.origin} is refused" if self._login else ""
            raise SystemImageError(
                f"{answer}: there is no such image, or {why or 'it needs a login'}. "
                f"Check its name, or run `docker login {registry}` or `podman login {registry}`"
            )
        raise SystemImageError(answer)

    def _unreachable(self, error: httpx.TransportError) -> SystemImageError:
        registry, cause = self._reference.registry, str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return SystemImageError(f"{cause}; {_HOW_TO_TRUST.format(registry)}")
        if "WRONG_VERSION_NUMBER" in cause:
            return SystemImageError(f"{registry} has no HTTPS, which only loopback may do without")
        if registry == "localhost":  # Podman's name for the images that it has built.
            cause += ". For an image of Docker's or Podman's, give the archive from `docker save`"
        return UnavailableError(f"the connection to {registry} failed: {cause}")


_HOW_TO_TRUST: Final = "put its authority's .crt file in ~/.config/containers/certs.d/{}/"


async def document(response: httpx.Response) -> bytes:
    data = bytearray()
    async for block in response.aiter_bytes():
        data += block
        if len(data) > LARGEST_DOCUMENT:
            raise SystemImageError(f"its registry's answer is over {LARGEST_DOCUMENT >> 20} MiB")
    return bytes(data)


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _trust(registry: str) -> ssl.SSLContext:
    """The machine's authorities, and those that Docker or Podman was given for this registry."""
    context = ssl.create_default_context()
    for folder in Path.home() / ".config/containers", Path("/etc/containers"), Path("/etc/docker"):
        with contextlib.suppress(PermissionError):
            for path in (folder / "certs.d" / registry).glob("*.crt"):
                try:
                    context.load_verify_locations(path)
                except ssl.SSLError as error:
                    raise SystemImageError(f"{path} is not a certificate: {error}") from None
    return context
