"""Talks to one server through the official client, and sorts its failures by what they cost."""

import base64
import logging
import re
from typing import Any
from urllib.parse import unquote

import msgspec
import openai

from specvlm_cli.backends.remote.address import Address
from specvlm_cli.backends.remote.wire import Completion, Json
from specvlm_cli.errors import ContextError, RowError, RunError, SpecvlmError

RETRIES = 4
CONNECT_SECONDS = 5
LISTING_SECONDS = 30
QUOTED_CHARS = 300
SECRET_CHARS = 12  # a shorter key is a placeholder, such as "none", which a reply may hold by right

_SPENT = re.compile(r"insufficient_quota|billing_hard_limit|per ?day|daily", re.IGNORECASE)
_TOO_LONG = re.compile(r"context.(length|size|window)|max(imum)?.model.len", re.IGNORECASE)
_RESUME = "the same command goes on from here"

logger = logging.getLogger(__name__)


class _Listed(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[_Listed]


class Server:
    """Safe to use from many threads."""

    def __init__(self, model: str, address: Address, timeout: float) -> None:
        self._model = model
        self._address = address
        self._refused: set[str] = set()
        self._said: set[str] = set()
        key, login = address.key(), unquote(address.login)
        basic = base64.b64encode(login.encode()).decode()
        passwords = (text.partition(":")[2] for text in (login, address.login))
        self._secrets = [secret for secret in (key, basic, *passwords) if secret]
        self._client = openai.OpenAI(
            api_key="unused",  # or the client would take one from the environment
            base_url=address.url,
            timeout=openai.Timeout(timeout, connect=CONNECT_SECONDS),
            max_retries=RETRIES,
            on_retry=self._announce_retry,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_forbid_futile_retry]}),
        )
        # The client also takes an organization, a project and custom headers from the environment.
        withheld = () if address.key_variable else set(self._client.default_headers) - {"Content-Type"}
        self._headers: dict[str, Any] = dict.fromkeys(withheld, openai.omit)
        self._headers["Authorization"] = (
            f"Basic {basic}" if login else f"Bearer {key}" if key else openai.omit
        )

    def models(self) -> list[str]:
        """Empty if the server keeps no list, or keeps it from this key."""
        options: openai.RequestOptions = {
            "headers": self._headers,
            "max_retries": 0,
            "timeout": LISTING_SECONDS,
        }
        try:
            content = self._client.get("/models", cast_to=bytes, options=options)
            return [model.id for model in msgspec.json.decode(content, type=_Listing).data]
        except openai.APIConnectionError as error:
            raise self._explained(error) from None
        except openai.APIStatusError as error:
            if error.status_code in (401, 502, 503, 504) and "scope" not in str(error.body):
                raise self._explained(error) from None
            return []
        except msgspec.DecodeError:
            return []

    def complete(self, body: Json) -> Completion:
        body = {"model": self._address.name, **body}
        for parameter in self._refused & body.keys():
            value = body.pop(parameter)
            if parameter == "max_completion_tokens":
                body["max_tokens"] = value
        try:
            content = self._client.post(
                "/chat/completions", body=body, cast_to=bytes, options={"headers": self._headers}
            )
        except openai.APIError as error:
            if error.param in body and self._can_do_without(error):
                return self.complete(body)
            raise self._explained(error) from None  # its own text may hold the key
        for secret in self._secrets:
            if len(secret) >= SECRET_CHARS:
                content = content.replace(secret.encode(), b"***")
        try:
            return msgspec.json.decode(content, type=Completion)
        except msgspec.DecodeError:
            sent = self._quoted(content.decode(errors="replace"))
            raise RowError(f"{self._model} sent something other than a chat completion: {sent}") from None

    def _can_do_without(self, error: openai.APIError) -> bool:
        """Reasoning models refuse sampling parameters, and older servers know only `max_tokens`."""
        if error.param in ("temperature", "top_p", "seed"):
            self._say_once(f"{self._model} refuses our {error.param}, so it samples in its own way")
        elif error.param != "max_completion_tokens" or error.code != "unsupported_parameter":
            return False
        self._refused.add(error.param)
        return True

    def _explained(self, error: openai.APIError) -> SpecvlmError:
        model, url = self._model, self._address.url
        if isinstance(error, openai.APITimeoutError):
            return RunError(
                f"{url} did not answer in time; check it, or raise the timeout of {model}; {_RESUME}"
            )
        if not isinstance(error, openai.APIStatusError):
            cause = self._quoted(str(error.__cause__ or error))
            return RunError(f"cannot reach {url} for {model} ({cause}); start the server, and {_RESUME}")
        status, body = error.status_code, error.body
        said = body.get("message") or body.get("detail") or body if isinstance(body, dict) else body
        answered = f"{model} answered {status} ({self._quoted(str(said))})"
        if status in (401, 403):
            variable = self._address.key_variable
            remedy = f"set {variable} to a valid key" if variable else "name it with --pool to send it a key"
            return RunError(f"{answered}; {remedy}")
        if status == 402 or (status == 429 and _SPENT.search(str(body))):
            return RunError(f"{answered}; the quota is spent, and once it is renewed {_RESUME}")
        if status == 429:
            return RunError(f"{answered}; wait or lower --concurrency, and {_RESUME}")
        if status in (404, 405):
            return RunError(f"{answered}; check the model's name, and the URL, which usually ends in /v1")
        if status in (502, 503, 504):
            return RunError(f"{answered}; once the server is up, {_RESUME}")
        if _TOO_LONG.search(str(body)):
            return ContextError(f"{answered}; lower --max-pixels, or serve a longer context")
        if (error.code or "").startswith("unsupported_"):
            return RunError(f"{answered}; change its settings")
        return RowError(answered)

    def _quoted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        text = re.sub(r"\bsk-[\w*-]+", "***", text)  # OpenAI repeats both ends of a wrong key
        return " ".join(text.split())[:QUOTED_CHARS]

    def _announce_retry(self, event: openai.RetryEvent) -> None:
        trouble = "is limiting our rate" if event.status_code == 429 else "failed to answer"
        self._say_once(f"{self._model} {trouble}; waiting, then trying again")

    def _say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            logger.warning("%s", notice)


def _forbid_futile_retry(response: Any) -> None:
    """The client takes a spent quota for any other 429."""
    if response.status_code == 429 and _SPENT.search(response.read().decode(errors="replace")):
        response.headers["x-should-retry"] = "false"
