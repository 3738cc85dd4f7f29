"""Single attempts through the official client, each with a deadline, and with no secret in what returns."""

import base64
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import httpx2
import msgspec
import openai

from specvlm_cli.backends.remote.address import Address
from specvlm_cli.backends.remote.faults import DROPPED, TIMED_OUT, UNREACHABLE, Fault, quoted
from specvlm_cli.backends.remote.wire import Json
from specvlm_cli.errors import RowError

CONNECT_SECONDS = 5
SECRET_CHARS = 12  # a shorter key is a placeholder, such as "none", which a reply may hold by right

T = TypeVar("T")


class _Envelope(msgspec.Struct):
    error: Any = None


class Connection:
    """Safe to use from many threads. With a `socket`, the URL's host is only a name."""

    def __init__(self, model: str, address: Address, socket: Path | None = None) -> None:
        self.model, self.address = model, address
        key, login = address.key(), unquote(address.login)
        basic = base64.b64encode(login.encode()).decode()
        passwords = (text.partition(":")[2] for text in (login, address.login))
        self._secrets = [secret for secret in (key, basic, *passwords) if secret]
        transport = httpx2.HTTPTransport(uds=str(socket), limits=httpx2.Limits(max_connections=None))
        self._client = openai.OpenAI(
            api_key="unused",  # or the client would take one from the environment
            base_url=address.url,
            max_retries=0,
            http_client=httpx2.Client(transport=transport, trust_env=False) if socket else None,
        )
        # The client also takes an organization, a project and custom headers from the environment.
        withheld = () if address.key_variable else set(self._client.default_headers) - {"Content-Type"}
        self._headers: dict[str, Any] = dict.fromkeys(withheld, openai.omit)
        self._headers["Authorization"] = (
            f"Basic {basic}" if login else f"Bearer {key}" if key else openai.omit
        )

    def send(
        self, path: str, body: Json | None, form: type[T], seconds: float, headers: Mapping[str, str] = {}
    ) -> T:
        """A path with a leading slash starts beside the base URL's /v1. With no body, it is a GET."""
        base = self.address.url
        url = base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}"
        content = self._masked(self._content(url, body, seconds, headers), SECRET_CHARS) or "null"
        try:
            if content.lstrip().startswith("{") and msgspec.json.decode(content, type=_Envelope).error:
                raise Fault.of(200, self._masked(content), {})
            return msgspec.json.decode(content, type=form)
        except msgspec.DecodeError:
            sent = quoted(self._masked(content))
            raise RowError(f"{self.model} sent something other than a chat completion: {sent}") from None

    def close(self) -> None:
        self._client.close()

    def _content(self, url: str, body: Json | None, seconds: float, headers: Mapping[str, str]) -> str:
        """The client's timeout is for each read, which a server can put off for ever with spaces."""
        deadline = time.monotonic() + seconds
        options: openai.RequestOptions = {
            "headers": {**self._headers, **headers},
            "timeout": openai.Timeout(seconds, connect=CONNECT_SECONDS),
        }
        try:
            response: Any = (
                self._client.get(url, cast_to=httpx2.Response, options=options)
                if body is None
                else self._client.post(url, cast_to=httpx2.Response, options=options, body=body, stream=True)
            )
            with closing(response):
                content = bytearray()
                for chunk in response.iter_bytes():
                    if time.monotonic() > deadline:
                        raise Fault(TIMED_OUT)
                    content += chunk
            return content.decode(errors="replace")
        except openai.APIStatusError as error:
            raise Fault.of(
                error.status_code, self._masked(error.response.text), error.response.headers
            ) from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__ or error
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
                status = UNREACHABLE
            else:
                status = TIMED_OUT if isinstance(cause, httpx2.TimeoutException) else DROPPED
            raise Fault(status, quoted(self._masked(str(cause)))) from None

    def _masked(self, text: str, least_chars: int = 1) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***") if len(secret) >= least_chars else text
        return text
