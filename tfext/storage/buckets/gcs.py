"""A bucket at Google Cloud Storage, whose credentials google-auth finds."""

import os
import types
from typing import TYPE_CHECKING

import google.auth
import google.auth.compute_engine
import google.auth.exceptions
import google.auth.transport.requests
import requests
from obstore.auth.google import GoogleCredentialProvider
from obstore.store import GCSStore

from tfext.storage.buckets.bucket import Bucket, check_endpoint, check_name, no_credentials
from tfext.storage.buckets.credentials import Credentials, without_warnings

if TYPE_CHECKING:
    from obstore.store import ClientConfig, GCSConfig, RetryConfig

_ENDPOINT = "https://storage.googleapis.com"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_METADATA_TIMEOUT_SECONDS = 2
# With one of these, obstore finds the credentials, since google-auth would pass over the variable.
_OBSTORE_VARIABLES = (
    "BEARER_TOKEN",
    "SERVICE_ACCOUNT",
    "SERVICE_ACCOUNT_KEY",
    "SERVICE_ACCOUNT_PATH",
)


class GcsBucket(Bucket):
    """The bucket of a gs:// URL."""

    VARIABLE_PREFIX = "GOOGLE_"
    HOW_TO_SIGN_IN = (
        "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
    )

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = check_name(name)
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        if emulator and "://" not in emulator:
            emulator = f"http://{emulator}"
        self._endpoint = check_endpoint(emulator or self.variable("BASE_URL") or _ENDPOINT)
        if emulator or self.is_switched_on("SKIP_SIGNATURE"):
            self.is_anonymous = True
        elif self.variable(*_OBSTORE_VARIABLES):
            return
        else:
            self.credentials = _find_credentials()
            self.is_anonymous = not self.credentials
        self.url = f"{self._endpoint}/{name}"

    def create_client(self, options: "ClientConfig", retries: "RetryConfig") -> GCSStore:
        config: GCSConfig = {"skip_signature": self.is_anonymous}
        if self.url:
            config["base_url"] = self._endpoint
        return GCSStore(
            self._name,
            config=config,
            client_options=options,
            retry_config=retries,
            credential_provider=no_credentials if self.is_anonymous else self.credentials,
        )

    def sign(self, request: requests.PreparedRequest) -> None:
        if self.credentials:
            request.headers["Authorization"] = f"Bearer {self.credentials()['token']}"

    def reopen(self) -> "GcsBucket":
        return GcsBucket(self._name)


@without_warnings("google.auth")
def _find_credentials() -> Credentials | None:
    """Returns the Application Default Credentials, or None if there are none."""
    try:
        found, _ = google.auth.default(_SCOPES, _ImpatientRequest())
    except google.auth.exceptions.DefaultCredentialsError as error:
        # A file that is missing or damaged gives an error of the same class.
        is_absent = "default credentials were not found" in str(error)
        if is_absent and not os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            return None
        raise
    try:
        return Credentials(GoogleCredentialProvider(found))
    except google.auth.exceptions.RefreshError as error:
        # A metadata service with no account: a VM that was given none, or Colab before signing in.
        if isinstance(found, google.auth.compute_engine.Credentials) and "404" in str(error):
            return None
        raise


class _ImpatientRequest(google.auth.transport.requests.Request):
    """Asks only once for the metadata service. Outside Google, google-auth would wait 12 seconds.

    After a reply that is not the service's, google-auth still recognises a VM by its firmware.
    """

    def __call__(self, url: str, *args: object, **options: object) -> object:
        headers = options.get("headers")
        if not (isinstance(headers, dict) and "metadata-flavor" in headers):
            return super().__call__(url, *args, **options)
        try:
            return super().__call__(url, *args, **options | {"timeout": _METADATA_TIMEOUT_SECONDS})
        except google.auth.exceptions.TransportError:
            return types.SimpleNamespace(status=404, headers={}, data=b"")
