"""Tokenizes a rendered chat, in which only the template may spell a control token.

A tokenizer matches its special tokens anywhere, so a row that mentions <|image_pad|> would get one
more place for an image. Here it matches none of them. Each has a random alias instead, which no row
can know, and a token is replaced by its alias unless `escape` has marked it as a row's text. The
text is still tokenized in one piece, so the ids are those that transformers gives.

    added tokens     are matched as a whole, before the text is split into words
    special tokens   are the added tokens that the tokenizer's files flag so; each gets an alias
    control tokens   are the special tokens that only the template may write
"""

import bisect
import itertools
import operator
import re
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfext.common import cache
from tfext.compat.pretrained.files import ModelFiles
from tfext.ops import vocabularies
from tfext.ops.turns import ChatError

if TYPE_CHECKING:
    import tokenizers

_LITERAL = "\ud800"  # The next character starts no token.
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")
_MARKUP = re.compile(r"<.+>|\[.+\]")  # Unlike a word or white space that was added as a token.
_REASONING = re.compile("think", re.IGNORECASE)  # Answers hold these, even if a template does too.


class TokenizerFiles(NamedTuple):
    """A model's tokenizer, and what the files beside it say.

    Attributes:
      tokenizer: It neither cuts nor pads.
      named_tokens: The special tokens by their names, such as "bos_token".
      pad_id: The id that pads a batch.
      pads_left: On which side it does.
    """

    tokenizer: "tokenizers.Tokenizer"
    named_tokens: dict[str, str]
    pad_id: int
    pads_left: bool


def open_tokenizer(files: ModelFiles) -> TokenizerFiles:
    """Reads tokenizer.json and the settings beside it."""
    # These come first, because `huggingface` expects them to have been downloaded.
    config = files.read_config("tokenizer_config.json")
    old_tokens = files.read_config("special_tokens_map.json")
    path = files.find("tokenizer.json")
    if path is None:
        raise files.make_missing_error(
            "no tokenizer.json, which save_pretrained of the tokenizer in transformers writes"
        )
    file = vocabularies.huggingface(path, max_len=None)
    tokenizer = file.tokenizer
    _add_missing_tokens(tokenizer, config.get("added_tokens_decoder"))

    named = _find_named_tokens(config if "added_tokens_decoder" in config else config | old_tokens)
    pad = named.get("pad_token") or named.get("eos_token") or file.pad
    pad_id = _find_id(tokenizer, pad) if isinstance(pad, str) else pad
    by_default = not config.get("padding_side") and _pads_left_by_default(files)
    return TokenizerFiles(tokenizer, named, pad_id, file.pads_left or by_default)


class TemplateTexts(NamedTuple):
    """Texts that show which tokens a template writes.

    Attributes:
      everything: Its source, what it writes for some chats, and the tokens that it gets by name.
      turns: What it writes for one short chat.
      ending: The part of that which follows the last answer.
    """

    everything: str
    turns: str
    ending: str


class ChatTokenizer:
    """Turns the pieces of a rendered chat into ids. Any number of threads may use it at once.

    Attributes:
      digest: A hash of all that the ids depend on.
    """

    def __init__(
        self,
        tokenizer: "tokenizers.Tokenizer",
        written: TemplateTexts,
        image_tokens: Collection[str],
        expansions: Mapping[str, str],
    ) -> None:
        """Takes the tokenizer over, and changes it.

        Args:
          tokenizer: The model's tokenizer.
          written: What the template writes. Other special tokens, such as Qwen2-VL's <|box_start|>,
            are meant for a row's text, and stay tokens there.
          image_tokens: The tokens that place an image or a video. They are control tokens too.
          expansions: For a token that the template writes, the text that replaces it.
        """
        import tokenizers

        self.digest = cache.digest([tokenizer.to_str(), tokenizers.__version__])
        self._tokenizer = tokenizer
        self._first_ids, self._last_ids = _take_post_processor(tokenizer)
        for token in image_tokens:
            _find_id(tokenizer, token)
        self._end_of_turn = _compile_end_of_turn(_get_added(tokenizer), written, image_tokens)
        _make_special(tokenizer, written.turns, image_tokens)
        added = _get_added(tokenizer)
        specials = [content for content, token in added.items() if token.special]

        # `escape` needs these three, to find a control token or the start of one.
        controls = [each for each in specials if each in written.everything]
        controls = [*itertools.filterfalse(_REASONING.search, controls), *image_tokens]
        self._control_start = re.compile(f"(?={_any_of(controls)})")
        self._control_prefixes = {each[:end] for each in controls for end in range(1, len(each))}
        self._longest_control = max(map(len, controls), default=0)

        # It matches a character that `escape` has marked, or else a token to replace.
        self._special = re.compile(f"{_LITERAL}(.?)|{_any_of(specials)}", re.DOTALL)
        aliases = {token: f"\ue000{secrets.token_hex(8)}" for token in specials}
        tokenizer.encode_special_tokens = True  # That is, as plain text.
        tokenizer.add_tokens(
            [
                tokenizers.AddedToken(alias, **_get_flags(added[token]))
                for token, alias in aliases.items()
            ]
        )
        self._real_ids = np.arange(max(tokenizer.get_vocab().values()) + 1)
        for token, alias in aliases.items():
            self._real_ids[self.find_id(alias)] = self.find_id(token)
        self._replacements = aliases
        self._replacements |= {token: self._put_aliases(text) for token, text in expansions.items()}

    def find_id(self, token: str) -> int:
        """Returns a token's id, or raises a ValueError."""
        return _find_id(self._tokenizer, token)

    def escape(self, text: str) -> str:
        """Marks the control tokens in a row's text, so that `encode` spells them out."""
        # The next part of the turn could complete a token that this one starts, as "pad|>" would
        # after "<|image_". Going backwards, a new mark moves no position that is still to come.
        end = len(text.rstrip())
        for start in range(end - 1, max(end - self._longest_control, -1), -1):
            if text[start:end].replace(_LITERAL, "") in self._control_prefixes:
                text = text[:start] + _LITERAL + text[start:]
                end += 1
        return self._control_start.sub(_LITERAL, text)

    def encode(self, pieces: Sequence[str], adds_bos: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ids of a chat, and for each whether it belongs to an answer.

        Args:
          pieces: The text of the chat, with the answers at the odd positions. What follows an
            answer, up to the token that ends its turn, is counted to it.
          adds_bos: Whether to add BOS, and whatever else the tokenizer puts around any text.
        """
        pieces = list(pieces)
        for index in range(1, len(pieces), 2):
            if end := self._end_of_turn.match(pieces[index + 1]):
                pieces[index] += end.group()
                pieces[index + 1] = pieces[index + 1][end.end() :]
        pieces = list(map(self._put_aliases, pieces))
        try:  # Unlike `encode`, this lets other threads run meanwhile.
            (encoding,) = self._tokenizer.encode_batch(["".join(pieces)])
        except Exception as error:  # It raises nothing narrower.
            raise ChatError(f"the tokenizer failed: {error}.") from None

        ids, offsets = self._real_ids[encoding.ids], encoding.offsets
        is_answer = np.zeros(len(ids), bool)
        bounds = list(itertools.accumulate(map(len, pieces)))
        for start, stop in zip(bounds[::2], bounds[1::2]):
            # A token that is partly in the answer, such as a word with its space, belongs to it.
            first = bisect.bisect_right(offsets, start, key=operator.itemgetter(1))
            last = bisect.bisect_left(offsets, stop, key=operator.itemgetter(0))
            # A special token does not, though it may swallow the answer's leading white space.
            if first < last and offsets[first][0] < start and ids[first] != encoding.ids[first]:
                first += 1
            is_answer[first:last] = start < stop
        if adds_bos and (self._first_ids.size or self._last_ids.size):
            ids = np.concatenate([self._first_ids, ids, self._last_ids])
            is_answer = np.pad(is_answer, (self._first_ids.size, self._last_ids.size))
        return ids, is_answer

    def _put_aliases(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            literal = match.group(1)
            return self._replacements[match.group()] if literal is None else literal

        return self._special.sub(replace, text)


def _get_added(tokenizer: "tokenizers.Tokenizer") -> dict[str, "tokenizers.AddedToken"]:
    return {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}


def _make_special(
    tokenizer: "tokenizers.Tokenizer", turns: str, image_tokens: Collection[str]
) -> None:
    """Flags the tokens of images and roles as special, which some models' files do not."""
    import tokenizers

    added = _get_added(tokenizer)
    for content, token in added.items():
        frames_turns = content in turns and _MARKUP.fullmatch(content)
        if not token.special and (frames_turns or content in image_tokens):
            special = tokenizers.AddedToken(content, special=True, **_get_flags(token))
            tokenizer.add_special_tokens([special])
    tokenizer.add_special_tokens([each for each in image_tokens if each not in added])


def _compile_end_of_turn(
    added: Mapping[str, "tokenizers.AddedToken"],
    written: TemplateTexts,
    image_tokens: Collection[str],
) -> re.Pattern[str]:
    """Returns a pattern for what follows an answer, up to and with the token that ends its turn."""
    tokens = [each for each in added if each in written.everything and each not in image_tokens]
    pattern = rf"\s*(?:{_any_of(filter(str.strip, tokens))})"
    # A template may close an answer with text first, as in "</answer><|im_end|>".
    if end := re.search(_any_of(each for each in tokens if added[each].special), written.ending):
        pattern = f"{re.escape(written.ending[: end.end()])}|{pattern}"
    return re.compile(pattern)


def _any_of(tokens: Iterable[str]) -> str:
    """Returns a pattern that matches the longest of these tokens, or without any nothing."""
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"


def _find_id(tokenizer: "tokenizers.Tokenizer", token: str) -> int:
    id = tokenizer.token_to_id(token)
    if id is None:
        raise ValueError(f"its tokenizer.json has no token {token}.")
    return id


def _get_flags(token: "tokenizers.AddedToken") -> dict[str, bool]:
    return {flag: getattr(token, flag) for flag in _TOKEN_FLAGS}


def _take_post_processor(tokenizer: "tokenizers.Tokenizer") -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids that it puts before and after a text, and removes it: it may trim offsets."""
    sample = tokenizer.encode("a")
    is_text = np.logical_not(sample.special_tokens_mask)
    ids = np.array(sample.ids, np.int64)
    tokenizer.post_processor = None
    return ids[np.cumsum(is_text) == 0], ids[~is_text & (np.cumsum(is_text) > 0)]


def _find_named_tokens(config: Mapping[str, object]) -> dict[str, str]:
    settings = dict(config)
    for key in ("extra_special_tokens", "model_specific_special_tokens"):
        if isinstance(group := config.get(key), dict):
            settings |= group
    named = {}
    for name, value in settings.items():
        token = value.get("content") if isinstance(value, dict) else value
        if name.endswith("_token") and isinstance(token, str) and token:
            named[name] = token
    return named


def _add_missing_tokens(tokenizer: "tokenizers.Tokenizer", by_id: object) -> None:
    """Some models list added tokens in their config that their tokenizer.json lacks."""
    import tokenizers

    if not isinstance(by_id, dict):
        return
    present = _get_added(tokenizer)
    for id in sorted(by_id, key=int):
        entry = by_id[id]
        if isinstance(entry, dict) and entry.get("content") not in present:
            flags = {flag: entry[flag] for flag in (*_TOKEN_FLAGS, "special") if flag in entry}
            tokenizer.add_tokens([tokenizers.AddedToken(entry.get("content"), **flags)])


def _pads_left_by_default(files: ModelFiles) -> bool:
    """Whether the class that transformers takes for the tokenizer pads on the left."""
    name = str(files.read_config("tokenizer_config.json").get("tokenizer_class"))
    if name.startswith("LlamaTokenizer"):  # Other models name that class, but do not get it.
        return files.read_config("config.json").get("model_type", "llama") == "llama"
    return name.startswith(("CodeLlamaTokenizer", "CohereTokenizer", "GemmaTokenizer"))
