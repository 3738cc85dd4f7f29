"""Makes single attempts through the official client, each with a deadline, and masks secrets in replies."""

import base64
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import httpx2
import msgspec
import openai

from specvlm_cli.backends.network import proxy_for, transport_for
from specvlm_cli.backends.remote.address import Address
from specvlm_cli.backends.remote.faults import DROPPED, REDIRECTED, TIMED_OUT, UNREACHABLE, Fault, quoted
from specvlm_cli.backends.remote.wire import Json
from specvlm_cli.errors import RowError

CONNECT_SECONDS = 5
IDLE_SECONDS = 2  # uvicorn closes an idle connection after 5, perhaps just as we use it
SECRET_CHARS = 12  # a shorter key is a placeholder, such as "none", which a reply may hold by right

T = TypeVar("T")


class _Envelope(msgspec.Struct):
    error: Any = None


class _TimedBody(httpx2.SyncByteStream):
    """Enforces a deadline. The client times only each read, which a server can put off with spaces."""

    def __init__(self, body: Any, deadline: float) -> None:
        self._body, self._deadline = body, deadline

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._body:
            if time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("past the deadline")
            yield chunk

    def close(self) -> None:
        self._body.close()


class _Redirected(httpx2.HTTPError):
    """Its message is the other server's URL."""


def _require_same_server(own: httpx2.URL, request: httpx2.Request) -> None:
    """On a redirect, the client would withhold only the key, and pass on the images and the other headers."""
    url = request.url
    is_upgrade = url.scheme == "https" and url.host == own.host and url.port is None and own.port is None
    if url.origin != own.origin and not is_upgrade:
        raise _Redirected(f"{url.scheme}://{url.netloc.decode()}")


def _start_clock(request: httpx2.Request) -> None:
    request.extensions["deadline"] = time.monotonic() + request.extensions["timeout"]["read"]


def _keep_to_deadline(response: httpx2.Response) -> None:
    response.stream = _TimedBody(response.stream, response.request.extensions["deadline"])


def _status_for(cause: BaseException) -> int:
    if isinstance(cause, _Redirected):
        return REDIRECTED
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return UNREACHABLE
    return TIMED_OUT if isinstance(cause, httpx2.TimeoutException) else DROPPED


class Connection:
    """A connection is safe to use from many threads. With a `socket`, the URL's host is only a name."""

    def __init__(self, model: str, address: Address, socket: Path | None = None) -> None:
        self.model, self.address = model, address
        key, login = address.key(), unquote(address.login)
        basic = base64.b64encode(login.encode()).decode()
        passwords = (text.partition(":")[2] for text in (login, address.login))
        self._secrets = [secret for secret in (key, basic, *passwords) if secret]
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS)
        self._proxy = proxy_for(address.url)
        if socket:
            transport = httpx2.HTTPTransport(uds=str(socket), limits=limits, trust_env=False)
        else:
            transport = transport_for(address.url, self._proxy, limits)
        stay = partial(_require_same_server, httpx2.URL(address.url))
        hooks: dict[str, Any] = {"request": [stay, _start_clock], "response": [_keep_to_deadline]}
        http = openai.DefaultHttpxClient(transport=transport, event_hooks=hooks, trust_env=False)
        self._client = openai.OpenAI(
            api_key="unused",  # or the client would take one from the environment
            base_url=address.url,
            max_retries=0,
            http_client=http,
        )
        # The client also takes an organization, a project and custom headers from the environment.
        withheld = () if address.gets_openai_headers else set(self._client.default_headers) - {"Content-Type"}
        self._headers: dict[str, Any] = dict.fromkeys(withheld, openai.omit)
        bearer = f"Bearer {key}" if key else openai.omit
        self._headers["Authorization"] = f"Basic {basic}" if login else bearer

    def send(
        self, path: str, body: Json | None, form: type[T], seconds: float, headers: Mapping[str, str] = {}
    ) -> T:
        """Posts the body, or sends a GET if there is none. A path with a leading slash starts beside /v1."""
        base = self.address.url
        url = base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}"
        content = self._masked(self._content(url, body, seconds, headers), SECRET_CHARS) or "null"
        try:
            if content.lstrip().startswith("{") and msgspec.json.decode(content, type=_Envelope).error:
                raise Fault.of(200, content, {}, self._masked)
            return msgspec.json.decode(content, type=form)
        except msgspec.DecodeError:
            sent = quoted(self._masked(content))
            raise RowError(f"{self.model} sent something other than a chat completion: {sent}") from None

    def _content(self, url: str, body: Json | None, seconds: float, headers: Mapping[str, str]) -> str:
        options: openai.RequestOptions = {
            "headers": {**self._headers, **headers},
            "timeout": openai.Timeout(max(seconds, 0.01), connect=CONNECT_SECONDS),
        }
        send: Any = self._client.get if body is None else partial(self._client.post, body=body)
        failures: tuple[type[Exception], ...] = (
            openai.APIStatusError,
            openai.APIConnectionError,
            httpx2.HTTPError,
        )
        if self._proxy:
            failures += self._proxy.own_errors()
        try:
            content: bytes = send(url, cast_to=bytes, options=options)
            return content.decode(errors="replace")
        except failures as error:
            # A variable that held the fault would tie it and this frame, with its images, into a cycle.
            raise self._fault_of(error) from None

    def _fault_of(self, error: Exception) -> Fault:
        if isinstance(error, openai.APIStatusError):
            response = error.response
            fault = Fault.of(error.status_code, response.text, response.headers, self._masked)
        elif isinstance(error, openai.APIConnectionError | httpx2.HTTPError):
            cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__ or error
            fault = Fault(_status_for(cause), quoted(self._masked(str(cause))))
        else:  # the proxy's own
            fault = Fault(UNREACHABLE, quoted(str(error)))
        if self._proxy:
            fault.proxy = self._proxy.source
        return fault

    def _masked(self, text: str, least_chars: int = 1) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***") if len(secret) >= least_chars else text
        return text
