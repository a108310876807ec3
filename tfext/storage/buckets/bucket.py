"""What tfext knows of a bucket at any provider, and the direct requests that it sends to one."""

import abc
import os
import re
import ssl
import threading
import time
import urllib.parse
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NoReturn, Self, cast

import requests

from tfext.storage import retrying
from tfext.storage.buckets import failures
from tfext.storage.buckets.credentials import Credentials
from tfext.storage.buckets.failures import RequestError

if TYPE_CHECKING:
    from obstore.store import ClientConfig, ObjectStore, RetryConfig

# obstore takes these from variables such as AWS_PROXY_URL, but only if it is given no option.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "default_content_type",
    "disable_system_certificates",
    "http1_only",
    "http2_only",
    "pool_idle_timeout",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "randomize_addresses",
    "read_timeout",
    "timeout",
    "user_agent",
)
_REQUEST_TIMEOUT = "1h"
_RETRY_AFTER_INTERVAL_SECONDS = 1


class Bucket(abc.ABC):
    """A bucket's address and credentials. A subclass finds both in its constructor.

    Attributes:
      url: The bucket's address, to which a key is appended. It is None where a variable that only
        obstore understands decides the address or credentials. No direct request is possible then.
      credentials: None if obstore has its own, or if the bucket is read anonymously.
      is_anonymous: Whether requests go unsigned.
      ca_bundle: A file of certificates to trust, or None.
    """

    VARIABLE_PREFIX: ClassVar[str]
    HOW_TO_SIGN_IN: ClassVar[str]
    LIST_QUERY: ClassVar[Mapping[str, str]] = {"list-type": "2", "encoding-type": "url"}
    PAGE_PARAMETER: ClassVar[str] = "continuation-token"

    def __init__(self) -> None:
        self.url: str | None = None
        self.credentials: Credentials | None = None
        self.is_anonymous = False
        self.ca_bundle: str | None = None
        self.opened_at = time.monotonic()
        self._retry_after = ""
        self._retry_after_due = 0.0
        self._retry_after_lock = threading.Lock()

    @abc.abstractmethod
    def create_client(self, options: "ClientConfig", retries: "RetryConfig") -> "ObjectStore": ...

    @abc.abstractmethod
    def sign(self, request: requests.PreparedRequest) -> None:
        """Adds the credentials, if there are any, to a direct request."""

    @abc.abstractmethod
    def reopen(self) -> "Bucket":
        """Returns this bucket with the credentials that are to be found now."""

    def relocate(self) -> Self | None:
        """Returns this bucket in its true region, or None if it is not known to be elsewhere."""
        return None

    def variable(self, *names: str) -> str:
        """Returns the first that is set of some variables, which are named without their prefix."""
        values = (os.environ.get(self.VARIABLE_PREFIX + name) for name in names)
        return next(filter(None, values), "")

    def is_switched_on(self, *names: str) -> bool:
        return self.variable(*names).lower() in ("1", "true", "on", "yes", "y")

    def client_options(self, max_idle_connections: int) -> "ClientConfig":
        options: dict[str, str | bytes] = {
            "allow_http": "true",  # Only an endpoint that the user has set can lack TLS.
            "pool_max_idle_per_host": str(max_idle_connections),
            "read_timeout": f"{round(retrying.POLICY.stall * 1000)}ms",
            "timeout": _REQUEST_TIMEOUT,
        }
        options |= {
            name: value for name in _CLIENT_OPTIONS if (value := self.variable(name.upper()))
        }
        if self.ca_bundle:
            with open(self.ca_bundle, "rb") as file:
                options["root_certificate"] = file.read()
        return cast("ClientConfig", options)

    def request(
        self,
        method: str,
        key: str,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> requests.Response:
        """Sends one direct request, and returns the reply whatever its status."""
        if not self.url:
            raise RequestError(
                "a key here has `//` or a control character, which cannot be handled with the "
                f"{self.VARIABLE_PREFIX} variables that only obstore knows. Rename the object"
            )
        if {".", ".."} & set(key.split("/")):  # requests would resolve them.
            raise RequestError("a key with . or .. as one of its parts cannot be read")
        url = f"{self.url}/{urllib.parse.quote(key)}" if key else self.url
        if query:
            url += "?" + urllib.parse.urlencode(query, quote_via=urllib.parse.quote)

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            self.sign(request)
            return request

        try:
            return requests.request(
                method,
                url,
                headers={"Accept-Encoding": "identity", **(headers or {})},
                auth=authorize,  # This also keeps requests from using ~/.netrc.
                proxies=self._proxies(url),
                verify=self._trusted_certificates(),
                timeout=retrying.POLICY.stall,
                allow_redirects=False,
            )
        except requests.RequestException as error:  # Its text may hold a signature.
            reason = f"no reply from {self.url} ({type(error).__name__})"
            raise RequestError(reason, is_unanswered=True) from None

    def fetch(
        self,
        method: str,
        key: str,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> requests.Response:
        """Like `request`, but raises `RequestError` unless the reply is a success."""
        reply = self.request(method, key, query, headers)
        if reply.status_code >= 300:
            retry_after = reply.headers.get("Retry-After", "")
            raise failures.from_reply(reply.status_code, reply.text, retry_after)
        return reply

    def ask_retry_after(self, key: str) -> str:
        """Returns the `Retry-After` of a store that is throttling, or "".

        obstore does not show the header, so this asks for one byte. The answer serves all requests
        that fail within a second, and so adds next to nothing to the store's load.
        """
        with self._retry_after_lock:
            if time.monotonic() >= self._retry_after_due:
                try:
                    self.fetch("GET", key, headers={"Range": "bytes=0-0"})
                    self._retry_after = ""
                except RequestError as error:
                    self._retry_after = error.retry_after or ""
                self._retry_after_due = time.monotonic() + _RETRY_AFTER_INTERVAL_SECONDS
            return self._retry_after

    def _proxies(self, url: str) -> dict[str, str]:
        """Without the provider's own variable, both clients use HTTPS_PROXY and its like."""
        proxy = self.variable("PROXY_URL")
        if not proxy:
            return {}
        excludes = self.variable("PROXY_EXCLUDES")
        if excludes and requests.utils.should_bypass_proxies(url, excludes):
            proxy = ""
        return {"http": proxy, "https": proxy}

    def _trusted_certificates(self) -> str | bool:
        if self.is_switched_on("ALLOW_INVALID_CERTIFICATES"):
            return False
        # obstore trusts the system's certificates, and requests by default only its own.
        return self.ca_bundle or ssl.get_default_verify_paths().cafile or True


def check_name(name: str) -> str:
    """Returns the name of a bucket or account, which becomes part of an address."""
    if not re.fullmatch(r"[\w$][\w.$:-]*", name, re.ASCII):
        raise ValueError("the bucket's name is not valid")
    return name


def check_endpoint(url: str) -> str:
    """Returns an endpoint without a final slash. obstore panics at one that is no URL."""
    if not re.fullmatch(r"https?://[\w.\[\]:@%-]+(/[!-~]*)?", url, re.ASCII):
        raise ValueError(f"the endpoint {url.partition('?')[0]} is no http(s):// URL")
    return url.rstrip("/")


def no_credentials() -> NoReturn:
    """The provider for an anonymous bucket, so that obstore looks for no credentials itself."""
    raise PermissionError("this needs credentials")
