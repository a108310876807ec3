"""Finds where the assistant's answers lie in a rendered chat, whatever the template.

Searching for an answer's text would go wrong where a question has the same words, or the template
trims them. So the chat is rendered a second time, with a marker at each end of every answer. If the
result is the first one but for the markers, they show where the answers are.
"""

import os
from collections.abc import Sequence

from tfext.compat.chat.template import ChatTemplate
from tfext.ops.turns import ASSISTANT, ChatError, Turn

_START, _END = "\ud801", "\ud802"


def split_at_answers(template: ChatTemplate, turns: Sequence[Turn]) -> list[str]:
    """Renders a chat, and returns its text in pieces: those at odd positions are the answers.

    An answer that has no loss is part of a prompt here.
    """
    answers = [index for index, turn in enumerate(turns) if turn.has_loss]
    if not any(turn.role == ASSISTANT for turn in turns):
        raise ChatError("it has no turn of the assistant, and so nothing to learn.")
    if not answers:
        raise ChatError("all its answers have the weight 0, so it has nothing to learn.")
    for index in answers:
        if not turns[index].text:
            raise ChatError(f"in turn {index + 1}, the answer is empty.")
    text = template.render(turns)
    *sections, rest = _render_marked(template, turns, text).split(_END)

    pieces: list[str] = []
    for index, section in zip(answers, sections):
        start = section.find(_START)
        if start < 0:
            # The template has cut the answer's start off, as those do that take <think> blocks
            # apart. The answer is then all that follows the prompt from which it is generated.
            prompt = template.render(turns[:index], add_generation_prompt=True)
            shared = os.path.commonprefix([prompt, text])  # noqa: RUF071  These are no paths.
            start = len(shared) - sum(map(len, pieces))
            if start <= 0:
                raise ChatError(
                    f"the chat template in {template.file} hides where an answer starts."
                )
        pieces += [_unmark(section[:start]), _unmark(section[start:])]
    return [*pieces, _unmark(rest)]


def _render_marked(template: ChatTemplate, turns: Sequence[Turn], text: str) -> str:
    """Returns `text`, the rendered chat, with the markers of its answers in it."""
    # A marker outside an answer's white space keeps a template from trimming it. If that shows,
    # the template does trim, and the markers go inside.
    for is_trimmed in (False, True):
        marked = template.render([_mark(turn, is_trimmed) for turn in turns])
        if marked.count(_END) == sum(turn.has_loss for turn in turns) and _unmark(marked) == text:
            return marked
    raise ChatError(
        f"the chat template in {template.file} drops, repeats or rewrites an answer, so its labels "
        "cannot be found."
    )


def _mark(turn: Turn, is_trimmed: bool) -> Turn:
    """Returns an answer with a marker before its first text and after its last."""
    if not turn.has_loss:
        return turn
    parts = list(turn.parts)
    texts = [index for index, part in enumerate(parts) if part is not None]

    last = str(parts[texts[-1]])
    end = len(last.rstrip()) if is_trimmed else len(last)
    parts[texts[-1]] = last[:end] + _END + last[end:]
    first = str(parts[texts[0]])
    start = len(first) - len(first.lstrip()) if is_trimmed else 0
    parts[texts[0]] = first[:start] + _START + first[start:]
    return turn._replace(parts=parts)


def _unmark(text: str) -> str:
    return text.replace(_START, "").replace(_END, "")
