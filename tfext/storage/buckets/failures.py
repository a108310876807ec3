"""Reads what went wrong out of obstore's errors and the stores' replies, without their secrets."""

import html
import os
import re

from tfext.storage import retrying

_SECRET_VARIABLE = re.compile(
    r"(AWS|AZURE|GOOGLE)_\w*(SECRET|SECRET_ACCESS_KEY|_KEY|TOKEN|PASSWORD|CONNECTION_STRING)"
)
_MIN_SECRET_LENGTH = 8  # Anything shorter could be an ordinary word of the message.
_MAX_MESSAGE_LENGTH = 300
_STATUS = re.compile(r"Server returned non-2xx status code: (\d{3})[^:]*: (.*)", re.DOTALL)
# These parts of an obstore error's text mean that the reply broke off, or reported a failure late.
_BROKEN_REPLIES = ("HTTP error: ", "Server returned error response")


class RequestError(Exception):
    """One failed request. Its text is fit to show.

    Attributes:
      status: The reply's HTTP status, or 0 if there is none.
      code: The store's own name for the reason, such as "NoSuchBucket", or "".
      is_transient: Whether the same request may succeed later.
      is_unanswered: Whether no part of a reply came.
      retry_after: The reply's `Retry-After` header. It is None if the headers are unknown.
    """

    def __init__(
        self,
        reason: str,
        *,
        status: int = 0,
        code: str = "",
        is_transient: bool = False,
        is_unanswered: bool = False,
        retry_after: str | None = None,
    ) -> None:
        super().__init__(hide_secrets(reason))
        self.status = status
        self.code = code
        self.is_transient = is_transient or is_unanswered
        self.is_unanswered = is_unanswered
        self.retry_after = retry_after

    @property
    def is_refusal(self) -> bool:
        """Whether the store has rejected the credentials, or their absence."""
        return self.status in (401, 403) or self.is_expiry

    @property
    def is_expiry(self) -> bool:
        return self.code in ("ExpiredToken", "TokenRefreshRequired")

    @property
    def is_absent_object(self) -> bool:
        return self.status == 404 and self.code not in ("NoSuchBucket", "ContainerNotFound")


def from_reply(status: int, body: str, retry_after: str | None = None) -> RequestError:
    """Describes a reply by its `Code` and `Message`. The rest of it may repeat a token."""
    code = _element_text("Code", body)
    details = [text for text in (code, _element_text("Message", body)) if text]
    return RequestError(
        f"{status} {': '.join(details)}" if details else f"got {status}",
        status=status,
        code=code,
        is_transient=status in retrying.TRANSIENT_STATUSES or code == "RequestTimeout",
        retry_after=retry_after,
    )


def from_obstore(error: Exception) -> RequestError:
    """Describes an error of obstore, which has all its details in its text."""
    summary, _, trace = str(error).partition("\n\nDebug source:")
    if reply := _STATUS.search(summary):
        return from_reply(int(reply[1]), reply[2])
    if "redirect without LOCATION" in summary:
        return RequestError("301, the bucket is at another endpoint", status=301)
    if "error sending request" in summary:
        return RequestError(_describe_silence(summary, trace), is_unanswered=True)
    if any(words in summary for words in _BROKEN_REPLIES):
        return RequestError("the reply broke off", is_transient=True)
    if "credential provider" in summary:  # The next try will learn the reason.
        return RequestError("the credentials could not be renewed", is_transient=True)
    status = 404 if isinstance(error, FileNotFoundError) else 0
    return RequestError(summary.partition("\n")[0], status=status)


def hide_secrets(text: str) -> str:
    """Removes the passwords and queries of URLs, and the values of variables that hold secrets."""
    for name, value in os.environ.items():
        # A key's JSON is often put where the path of its file belongs.
        is_secret = _SECRET_VARIABLE.fullmatch(name) or "private_key" in value
        if is_secret and len(value) >= _MIN_SECRET_LENGTH:
            text = text.replace(value, f"<{name}>")
    return re.sub(r"(https?://)(?:[^/\s]*@)?([^?\s]*)(?:\?\S*)?", r"\1\2", text)


def _element_text(tag: str, body: str) -> str:
    """Returns the first line of an element's text. An error's body need not be valid XML."""
    element = re.search(f"<{tag}>([^<\n]*)", body)
    return html.unescape(element[1]).strip().rstrip(".")[:_MAX_MESSAGE_LENGTH] if element else ""


def _describe_silence(summary: str, trace: str) -> str:
    endpoint = re.search(r"https?://[^/\s]+", summary)
    cause = re.search(r'(?:message|error): "(.+)"|(TimedOut|InvalidCertificate)', trace)
    reason = f"no reply from {endpoint[0] if endpoint else 'the endpoint'}"
    return f"{reason} ({cause[1] or cause[2]})" if cause else reason
