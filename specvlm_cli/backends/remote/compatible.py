"""`openai:NAME[@BASE_URL]`: any server with OpenAI's chat endpoint. It can write, but not rate given text."""

from specvlm_cli.backends.base import Backend
from specvlm_cli.backends.remote.backend import RemoteBackend
from specvlm_cli.backends.remote.wire import Json, messages, text_of
from specvlm_cli.errors import UsageError
from specvlm_cli.runtime.requests import Generate, Message, Reply, Request

_BEGIN_WITH = "\n\nBegin your reply with exactly this text:\n"


class OpenAIBackend(RemoteBackend):
    can_score = False

    def check(self, kinds: frozenset[type[Request]]) -> None:
        if kinds - {Generate}:
            raise self._unfit()
        super().check(kinds)

    def pair_with(self, prophet: Backend) -> None:
        raise self._unfit()

    def answer(self, request: Request) -> Reply:
        if not isinstance(request, Generate) or request.stepwise:
            raise self._unfit()
        chat, start = request.chat, ""
        if (
            chat[-1].role == "assistant"
        ):  # the endpoint cannot go on from it, so the model is asked to repeat it
            chat, start = chat[:-1], text_of(chat[-1])
        if start:
            chat = (*chat[:-1], Message(chat[-1].role, (*chat[-1].parts, _BEGIN_WITH + start)))
        reply = self.reply(
            self.server.complete({"messages": messages(chat, self.options), **self._fields(request)})
        )
        if start:
            repeated = reply.text.lstrip().startswith(start.strip())
            reply.text = reply.text.lstrip().removeprefix(start.strip()) if repeated else f"\n{reply.text}"
        # The endpoint would drop the stop string, and some models refuse the field.
        if ends := [reply.text.index(stop) + len(stop) for stop in request.stop if stop in reply.text]:
            reply.text, reply.truncated = reply.text[: min(ends)], False
        return reply

    def _fields(self, request: Generate) -> Json:
        """Only those in use, since servers refuse what they do not know, even as null."""
        fields: Json = {"max_completion_tokens": request.max_tokens, "temperature": request.temperature}
        if request.temperature:
            fields |= {"top_p": request.top_p, "seed": request.seed}
        if self.options.reasoning_effort:
            fields["reasoning_effort"] = self.options.reasoning_effort
        if self.options.chat_template_kwargs:
            fields["chat_template_kwargs"] = self.options.chat_template_kwargs
        return fields

    def _unfit(self) -> UsageError:
        return UsageError(
            f"{self.model} can be neither search model nor prophet, as the OpenAI API gives no token ids and "
            "no likelihood of given text; use a local or a vllm: model"
        )
