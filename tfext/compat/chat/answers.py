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
    """Renders a chat, and returns its text in pieces: those at odd positions are the answers."""
    answers = [index for index, turn in enumerate(turns) if turn.role == ASSISTANT]
    if not answers:
        raise ChatError("it has no turn of the assistant, and so nothing to learn.")
    for index in answers:
        if not turns[index].text:  # A table gives a missing answer as an empty one.
            raise ChatError(f"in turn {index + 1}, the answer is empty.")
    text = template.render(turns)
    # A marker outside an answer's white space keeps a template from trimming it. If that shows,
    # the template does trim, and the markers go inside.
    for is_trimmed in (False, True):
        marked = template.render([_mark(turn, is_trimmed) for turn in turns])
        *sections, rest = marked.split(_END)
        if len(sections) == len(answers) and _unmark(marked) == text:
            break
    else:
        raise ChatError(
            f"the chat template in {template.file} drops, repeats or rewrites an answer, so its "
            "labels cannot be found."
        )

    pieces: list[str] = []
    for index, section in zip(answers, sections):
        start = section.find(_START)
        if start < 0:
            # The template has cut the answer's start off, as those do that take <think> blocks
            # apart. The answer is then all that follows the prompt from which it is generated.
            prompt = template.render(turns[:index], add_generation_prompt=True)
            shared = os.path.commonprefix([prompt, text])  # noqa: RUF071  These are no paths.
            start = len(shared) - sum(map(len, pieces))
        if start <= 0 and _START not in section:
            raise ChatError(f"the chat template in {template.file} hides where an answer starts.")
        pieces += [_unmark(section[:start]), _unmark(section[start:])]
    return [*pieces, _unmark(rest)]


def _mark(turn: Turn, is_trimmed: bool) -> Turn:
    """Returns an answer with a marker before its first text and after its last."""
    if turn.role != ASSISTANT:
        return turn
    parts = list(turn.parts)
    texts = [index for index, part in enumerate(parts) if part is not None]

    last = str(parts[texts[-1]])
    end = len(last.rstrip()) if is_trimmed else len(last)
    parts[texts[-1]] = last[:end] + _END + last[end:]
    first = str(parts[texts[0]])
    start = len(first) - len(first.lstrip()) if is_trimmed else 0
    parts[texts[0]] = first[:start] + _START + first[start:]
    return Turn(turn.role, parts)


def _unmark(text: str) -> str:
    return text.replace(_START, "").replace(_END, "")
