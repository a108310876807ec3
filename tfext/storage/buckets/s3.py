"""A bucket at S3 or a store like it, whose credentials, region and endpoint boto3 finds."""

import copy
import datetime
import os
import re
from typing import TYPE_CHECKING, Self

import botocore
import botocore.auth
import botocore.awsrequest
import botocore.config
import botocore.credentials
import botocore.session
import requests
from obstore.auth.boto3 import Boto3CredentialProvider
from obstore.store import S3Store

from tfext.storage.buckets.bucket import Bucket, check_endpoint, check_name, no_credentials
from tfext.storage.buckets.credentials import Credentials

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig, S3Config

# With one of these, obstore finds the credentials, since boto3 would pass over the variable.
_OBSTORE_VARIABLES = ("METADATA_ENDPOINT", "STS_ENDPOINT", "TOKEN")


class S3Bucket(Bucket):
    """The bucket of an s3:// or s3a:// URL."""

    VARIABLE_PREFIX = "AWS_"
    HOW_TO_SIGN_IN = "Run `aws configure`, or set AWS_PROFILE or AWS_ACCESS_KEY_ID"

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = check_name(name)
        self._session = botocore.session.Session()
        if region := self.variable("REGION"):  # The AWS CLI reads it, and boto3 does not.
            self._session.set_config_variable("region", region)
        self.ca_bundle = self._session.get_config_variable("ca_bundle") or None
        if self.ca_bundle and not os.path.isfile(self.ca_bundle):
            raise ValueError(f"AWS_CA_BUNDLE or ca_bundle names {self.ca_bundle}, which is no file")
        if self.is_switched_on("SKIP_SIGNATURE"):
            self.is_anonymous = True
        elif not self.variable(*_OBSTORE_VARIABLES):
            self.credentials = self._find_credentials()
            self.is_anonymous = not self.credentials
        self.set_region(self._session.get_config_variable("region") or "us-east-1")

    def create_client(self, options: "ClientConfig", retries: "RetryConfig") -> S3Store:
        config: S3Config = {"region": self._region, "skip_signature": self.is_anonymous}
        if self.url:
            # For obstore, this style only means that the endpoint has the bucket's name in it.
            config |= {"aws_endpoint_url_s3": self.url, "virtual_hosted_style_request": True}
        return S3Store(
            self._name,
            config=config,
            client_options=options,
            retry_config=retries,
            credential_provider=no_credentials if self.is_anonymous else self.credentials,
        )

    def sign(self, request: requests.PreparedRequest) -> None:
        if not self.credentials:
            return
        credential = self.credentials()
        keys = botocore.credentials.Credentials(
            credential["access_key_id"], credential["secret_access_key"], credential["token"]
        )
        signed = botocore.awsrequest.AWSRequest(request.method, request.url)
        if self.is_switched_on("REQUEST_PAYER") or self.variable("REQUEST_PAYER") == "requester":
            signed.headers["x-amz-request-payer"] = "requester"
        botocore.auth.S3SigV4Auth(keys, "s3", self._region).add_auth(signed)
        request.headers.update(signed.headers.items())

    def relocate(self) -> Self | None:
        if not self.url:
            return None
        reply = self.request("GET", "", {"list-type": "2", "max-keys": "1"})
        in_body = re.search(r"<Region>([\w-]+)</Region>", reply.text)
        region = reply.headers.get("x-amz-bucket-region") or (in_body and in_body[1])
        if not region or region == self._region or not re.fullmatch(r"[a-z0-9-]+", region):
            return None
        moved = copy.copy(self)
        moved.set_region(region)
        return moved

    def reopen(self) -> "S3Bucket":
        bucket = S3Bucket(self._name)
        bucket.set_region(self._region)
        return bucket

    def _find_credentials(self) -> Credentials | None:
        if self._session.get_credentials():
            # botocore knows when they expire and renews them, so it is asked as often as may be.
            return Credentials(Boto3CredentialProvider(self._session, ttl=datetime.timedelta(0)))
        if self.variable("SECRET_ACCESS_KEY", "SESSION_TOKEN"):
            raise ValueError("AWS_ACCESS_KEY_ID is not set, though the rest of a key is")
        return None

    def set_region(self, region: str) -> None:
        """Sets the region to sign for, and the address that goes with it."""
        self._region = region
        is_signed_by_obstore = not self.credentials and not self.is_anonymous
        if not is_signed_by_obstore and not self.is_switched_on("S3_EXPRESS"):
            self.url = check_endpoint(self._find_url())

    def _find_url(self) -> str:
        given_endpoint = self.variable("ENDPOINT_URL_S3", "ENDPOINT_URL", "ENDPOINT")
        is_virtual = self.is_switched_on("VIRTUAL_HOSTED_STYLE_REQUEST")
        if is_virtual and given_endpoint:
            return given_endpoint
        client = self._session.create_client(
            "s3",
            self._region,
            endpoint_url=check_endpoint(given_endpoint) if given_endpoint else None,
            config=botocore.config.Config(signature_version=botocore.UNSIGNED),
        )
        endpoint = client.meta.endpoint_url.rstrip("/")
        if is_virtual or (client.meta.config.s3 or {}).get("addressing_style") == "virtual":
            return endpoint.replace("://", f"://{self._name}.", 1)
        return f"{endpoint}/{self._name}"
