"""A model's chat template, which turns messages into the tokens that it was tuned on."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..pretrained.files import ModelError, Settings
from ..pretrained.tokens import Tokenizer
from .checkpoint import Config

DEFAULT_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
_CHATML_START, _CHATML_END = "<|im_start|>", "<|im_end|>"
# For a model that has ChatML's tokens and no template.
_CHATML = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\n" + DEFAULT_SYSTEM + "<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


class Message(NamedTuple):
    role: str  # system, user or assistant
    content: str


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012, as jinja2 declares it

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


def _environment() -> ImmutableSandboxedEnvironment:
    """What templates are written for. They come with a download, so they run in a sandbox."""
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
    return sandbox


def _template_source(folder: Path, settings: Settings) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        try:
            return path.read_text(encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            raise ModelError(f"{path} can't be read: {error}") from None
    source = settings.get("chat_template")
    if isinstance(source, list):  # of named templates
        entries = [Settings(entry, f"{settings.source}: each chat_template") for entry in source]
        source = next((entry.get("template") for entry in entries if entry.get("name") == "default"), source)
    if not isinstance(source, str | None):
        raise settings.error("chat_template must be text, or a list with one that is named 'default'")
    return source


def _named_tokens(*sources: Settings) -> dict[str, str]:
    """`bos_token`, `eos_token` and the like. Later sources win."""
    named = {}
    for settings in sources:
        for name, value in settings.values.items():
            content = value.get("content") if isinstance(value, dict) else value
            if name.endswith("_token") and isinstance(content, str):
                named[name] = content
    return named


class ChatFormat:
    """The tokenizer at `path`, with the template and the stop tokens that the files beside it give."""

    def __init__(self, path: Path, config: Config) -> None:
        self.tokenizer, self._folder = Tokenizer(path, config.vocabulary), path.parent
        special, settings, model, generation = (
            Settings.read(path.with_name(f"{name}.json"), optional=True)
            for name in ("special_tokens_map", "tokenizer_config", "config", "generation_config")
        )
        self._named = _named_tokens(special, settings)
        source = _template_source(path.parent, settings)
        if source is None and None in map(self.tokenizer.token, (_CHATML_START, _CHATML_END)):
            raise ModelError(f"{path.parent} has no chat template, and without one only the ChatML format is supported")
        source = _CHATML + "\n" if source is None else source  # jinja2 drops a last newline
        self._is_chatml = _CHATML_END in source
        try:
            self._template = _environment().from_string(source)
        except TemplateError as error:
            raise ModelError(f"the chat template in {path.parent} is damaged: {error}") from None
        ends = [self._named.get("eos_token"), _CHATML_END if self._is_chatml else None]
        self.stop_tokens = {*map(self.tokenizer.token, filter(None, ends))} - {None}
        self.stop_tokens.update(generation.tokens("eos_token_id") or model.tokens("eos_token_id"))

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """The tokens of the messages, and those that open the answer. An empty system message means no system turn."""
        if not self._is_chatml:  # ChatML templates would put their own in its place, so there it is cut out afterwards
            messages = [message for message in messages if message != ("system", "")]
        escaped = [{"role": role, "content": self.tokenizer.escape(content)} for role, content in messages]
        try:
            text = self._template.render(
                self._named, messages=escaped, add_generation_prompt=True, tools=None, documents=None
            )
        except Exception as error:  # a template is a program, which can raise anything
            raise ModelError(f"the chat template in {self._folder} refuses this conversation: {error}") from None
        if not text:
            raise ModelError(f"the chat template in {self._folder} gives no text")
        return self.tokenizer.encode(text.replace(f"{_CHATML_START}system\n{_CHATML_END}\n", "", 1))
