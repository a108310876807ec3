"""A container at Azure Blob Storage, with the Azure CLI's variables or azure-identity's tokens."""

import base64
import email.utils
import hmac
import re
import urllib.parse
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import azure.core.utils
import azure.identity
import requests
from obstore.auth.azure import AzureCredentialProvider
from obstore.store import AzureStore

from tfext.storage.buckets.bucket import Bucket, check_endpoint, check_name, no_credentials
from tfext.storage.buckets.credentials import Credentials, without_warnings

if TYPE_CHECKING:
    from obstore.store import AzureConfig, ClientConfig, RetryConfig

_API_VERSION = "2023-11-03"
_PUBLIC_CLOUD = "core.windows.net"
# A URL can name no other host, since the user's token is sent there.
_HOST = re.compile(
    r"(?P<account>[a-z0-9-]+)\.(?:dfs|blob)\.(?P<cloud>core\.windows\.net|fabric\.microsoft\.com"
    r"|core\.chinacloudapi\.cn|core\.usgovcloudapi\.net)"
)
# With one of these, obstore finds the credentials, since azure-identity would pass over them.
_OBSTORE_VARIABLES = (
    "CREDENTIAL_TYPE",
    "FABRIC_SESSION_TOKEN",
    "MSI_ENDPOINT",
    "MSI_RESOURCE_ID",
    "OBJECT_ID",
    "STORAGE_CLIENT_ID",
    "STORAGE_CLIENT_SECRET",
)
# Each of these shows that the user means to sign in.
_IDENTITY_VARIABLES = ("CLIENT_ID", "CLIENT_SECRET", "CLIENT_CERTIFICATE_PATH")


class _Account(NamedTuple):
    """What the user has said of a storage account. Any part may be empty."""

    name: str = ""
    endpoint: str = ""
    key: str = ""
    sas: str = ""
    is_emulator: bool = False


class AzureBucket(Bucket):
    """The container of an az://, abfs:// or abfss:// URL.

    Args:
      name: "CONTAINER", or "CONTAINER@ACCOUNT.dfs.core.windows.net".
    """

    VARIABLE_PREFIX = "AZURE_"
    HOW_TO_SIGN_IN = "Run `az login`, or set AZURE_STORAGE_CONNECTION_STRING"
    LIST_QUERY: ClassVar = {"restype": "container", "comp": "list"}
    PAGE_PARAMETER = "marker"

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        container, _, host = name.partition("@")
        self._container = check_name(container)
        self._account = self._find_account(host)
        if self.is_switched_on("SKIP_SIGNATURE"):
            self.is_anonymous = True
        elif self._account.is_emulator:
            return  # obstore knows the emulator's address and key.
        elif secret := self._given_secret():
            self.credentials = Credentials(lambda: {**secret, "expires_at": None})
        elif self.variable(*_OBSTORE_VARIABLES):
            return
        else:
            self.credentials = self._find_identity()
            self.is_anonymous = not self.credentials
        if not self._account.is_emulator:
            self.url = f"{self._account.endpoint}/{container}"

    def create_client(self, options: "ClientConfig", retries: "RetryConfig") -> AzureStore:
        config: AzureConfig = {"skip_signature": self.is_anonymous, "use_emulator": True}
        if not self._account.is_emulator:
            config["use_emulator"] = False
            config["account_name"] = self._account.name
            config["endpoint"] = self._account.endpoint
        return AzureStore(
            self._container,
            config=config,
            client_options=options,
            retry_config=retries,
            credential_provider=no_credentials if self.is_anonymous else self.credentials,
        )

    def sign(self, request: requests.PreparedRequest) -> None:
        request.headers["x-ms-version"] = _API_VERSION
        request.headers["x-ms-date"] = email.utils.formatdate(usegmt=True)
        credential = self.credentials() if self.credentials else {}
        if token := credential.get("token"):
            request.headers["Authorization"] = f"Bearer {token}"
        elif sas := credential.get("sas_token"):
            request.url = f"{request.url}{'&' if '?' in request.path_url else '?'}{sas}"
        elif key := credential.get("access_key"):
            signature = _sign_with_shared_key(request, self._account.name, key)
            request.headers["Authorization"] = f"SharedKey {self._account.name}:{signature}"

    def reopen(self) -> "AzureBucket":
        return AzureBucket(self._name)

    def _find_account(self, host: str) -> _Account:
        account = self._configured_account()
        cloud = (
            "fabric.microsoft.com" if self.is_switched_on("USE_FABRIC_ENDPOINT") else _PUBLIC_CLOUD
        )
        if host:
            parts = _HOST.fullmatch(host)
            if not parts:
                raise ValueError(f"the host is not of the form ACCOUNT.dfs.{_PUBLIC_CLOUD}")
            if account.name not in ("", parts["account"]):
                account = _Account()  # Another account's key is of no use here.
            account = account._replace(name=parts["account"])
            cloud = parts["cloud"]
        if account.is_emulator:
            return account
        if not account.name:
            raise ValueError(
                "no storage account is named. Set AZURE_STORAGE_ACCOUNT, or write "
                f"abfss://CONTAINER@ACCOUNT.dfs.{_PUBLIC_CLOUD}/PATH"
            )
        endpoint = account.endpoint or f"https://{check_name(account.name)}.blob.{cloud}"
        return account._replace(endpoint=check_endpoint(endpoint))

    def _configured_account(self) -> _Account:
        if connection_string := self.variable("STORAGE_CONNECTION_STRING"):
            return _parse_connection_string(connection_string)
        # Of each group, the first name is the Azure CLI's, and the others are obstore's.
        return _Account(
            name=self.variable("STORAGE_ACCOUNT", "STORAGE_ACCOUNT_NAME"),
            # Not AZURE_ENDPOINT, which often names another service that must not get the token.
            endpoint=self.variable("STORAGE_SERVICE_ENDPOINT", "STORAGE_ENDPOINT"),
            key=self.variable(
                "STORAGE_KEY", "STORAGE_ACCOUNT_KEY", "STORAGE_ACCESS_KEY", "STORAGE_MASTER_KEY"
            ),
            sas=self.variable("STORAGE_SAS_TOKEN", "STORAGE_SAS_KEY"),
            is_emulator=self.is_switched_on("STORAGE_USE_EMULATOR"),
        )

    def _given_secret(self) -> dict[str, str]:
        """Returns a secret that does not change, in obstore's form, or an empty dict."""
        if token := self.variable("STORAGE_TOKEN"):
            return {"token": token}
        if self._account.key:
            try:
                base64.b64decode(self._account.key, validate=True)
            except ValueError:
                raise ValueError("the account's key is not Base64") from None
            return {"access_key": self._account.key}
        return {"sas_token": self._account.sas.lstrip("?")} if self._account.sas else {}

    @without_warnings("azure.identity")
    def _find_identity(self) -> Credentials | None:
        # The chain itself raises one class of error, whether its identities are absent or broken.
        for identity in azure.identity.DefaultAzureCredential().credentials:
            try:
                return Credentials(AzureCredentialProvider(identity))  # type: ignore[arg-type]
            except azure.identity.CredentialUnavailableError:
                continue
        if self.variable(*_IDENTITY_VARIABLES):
            raise ValueError(
                "the AZURE_CLIENT_ variables give no identity. A service principal needs "
                "AZURE_TENANT_ID, AZURE_CLIENT_ID, and a secret, certificate or token file"
            )
        return None


def _parse_connection_string(text: str) -> _Account:
    fields = azure.core.utils.parse_connection_string(text)
    name = fields.get("accountname", "")
    endpoint = fields.get("blobendpoint", "")
    if name and not endpoint:
        protocol = fields.get("defaultendpointsprotocol", "https")
        endpoint = f"{protocol}://{name}.blob.{fields.get('endpointsuffix', _PUBLIC_CLOUD)}"
    return _Account(
        # With a SAS the name may be left out. It is then the start of the host's name.
        name=name or endpoint.partition("://")[2].partition(".")[0],
        endpoint=endpoint,
        key=fields.get("accountkey", ""),
        sas=fields.get("sharedaccesssignature", ""),
        is_emulator=fields.get("usedevelopmentstorage", "").lower() == "true",
    )


def _sign_with_shared_key(request: requests.PreparedRequest, account: str, key: str) -> str:
    """Signs a request that has no body, as Azure's "Authorize with Shared Key" lays down."""
    url = urllib.parse.urlsplit(request.path_url)
    unused_headers = [""] * 10  # From Content-Encoding to If-Unmodified-Since.
    lines = [
        str(request.method),
        *unused_headers,
        str(request.headers.get("Range", "")),
        *(f"{name}:{request.headers[name]!s}" for name in ("x-ms-date", "x-ms-version")),
        f"/{account}{url.path}",
        *(f"{name}:{value}" for name, value in sorted(urllib.parse.parse_qsl(url.query))),
    ]
    digest = hmac.digest(base64.b64decode(key), "\n".join(lines).encode(), "sha256")
    return base64.b64encode(digest).decode()
