"""A bucket's credentials are found as its provider's tools find them, and renewed."""

import contextlib
import datetime
import hashlib
import itertools
import json
import os
import subprocess
import sys
import time
from unittest import mock

from absl.testing import parameterized

from tests import support
from tests.bucket_servers import AZURE_ACCOUNT, AZURE_KEY, Reply, as_json, error
from tests.storage import scripted
from tests.storage.bucket_mocks_test import SCHEMES, MockTestCase, use_google_login
from tfext import storage
from tfext.scripts.support import command
from tfext.storage.buckets import clients, credentials, sending


class CredentialsTestCase(MockTestCase):
    def signer_of(self, scheme):
        """Reads through obstore and with a direct request, and returns who signed both."""
        self.server.objects["odd\x01"] = b"odd"
        self.assertEqual(storage.read(f"{scheme}://data/a.txt"), b"text")
        self.assertEqual(storage.read(f"{scheme}://data/odd\x01", 1, 2), b"dd")
        first, second = self.server.requests[-2:]
        self.assertEqual(first.signer, second.signer)
        return first.signer

    def assertUnusable(self, scheme, reason):
        message = self.failure_of(f"{scheme}://data/a.txt")
        self.assertRegex(message, f"(?s)a.txt: .*credentials cannot be used: .*{reason}")
        self.assertNotIn("5ec2e7", message)
        self.assertEmpty(self.server.requests)

    def write_program(self, name, script):
        (self.home / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.home / name).chmod(0o755)


@support.slow
class PublicBucketTest(CredentialsTestCase):
    @parameterized.parameters(*SCHEMES)
    def test_it_needs_no_credentials(self, scheme):
        with self.assertNoLogs(level="WARNING"):
            self.assertEqual(self.signer_of(scheme), "")
        self.server.signers = set()
        self.assertIn("No credentials were sent. Run `", self.failure_of(f"{scheme}://data/a.txt"))

    def test_credentials_can_be_left_out(self):
        os.environ.update(AWS_PROFILE="absent", GOOGLE_APPLICATION_CREDENTIALS="absent")
        (self.home / "config").write_text("[profile absent]\ncredential_process = absent")
        os.environ["AZURE_STORAGE_KEY"] = AZURE_KEY
        for scheme, prefix in zip(SCHEMES, ("AWS", "GOOGLE", "AZURE")):
            os.environ[f"{prefix}_SKIP_SIGNATURE"] = "true"
            self.assertEqual(self.signer_of(scheme), "")


@support.slow
class AwsTest(CredentialsTestCase):
    def write_keys(self, **profiles):
        sections = (
            f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = made-up\n"
            for name, key in profiles.items()
        )
        (self.home / "credentials").write_text("".join(sections))

    def use_instance_role(self, role):
        os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = self.server.url
        del os.environ["AWS_EC2_METADATA_DISABLED"]
        self.server.services["/latest"] = lambda: Reply(200, b"role")
        self.server.services["/latest/meta-data/iam/security-credentials/role"] = role

    def test_files_and_profiles_come_before_the_instances_role(self):
        role = {"SecretAccessKey": "a", "Token": "b", "Expiration": "2999-01-01T00:00:00Z"}
        self.use_instance_role(lambda: as_json(AccessKeyId="instance", **role))
        self.assertEqual(self.signer_of("s3"), "instance")
        self.write_keys(default="mine", work="theirs")
        os.environ["AWS_DEFAULT_REGION"] = "us-east-2"
        self.assertEqual(self.signer_of("s3"), "mine")

        (self.home / "config").write_text(
            f"[profile work]\nregion = eu-north-1\nendpoint_url = {self.server.url}"
        )
        os.environ["AWS_PROFILE"] = "work"
        del os.environ["AWS_DEFAULT_REGION"], os.environ["AWS_ENDPOINT_URL"]
        self.assertEqual(self.signer_of("s3"), "theirs")
        self.assertEqual(self.server.requests[-2].region, "eu-north-1")

    def test_a_profile_can_put_the_bucket_in_the_hosts_name(self):
        (self.home / "config").write_text("[default]\ns3 =\n  addressing_style = virtual")
        os.environ["AWS_ENDPOINT_URL"] = "http://localhost:9"
        self.assertEqual(clients.bucket_at("s3://data").url, "http://data.localhost:9")

    def test_single_sign_on(self):
        start_url = "https://127.0.0.1/start"
        (self.home / "config").write_text(
            f"[default]\nsso_start_url = {start_url}\nsso_region = us-east-1\n"
            "sso_account_id = 1\nsso_role_name = reader"
        )
        self.enter_context(
            mock.patch("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(self.home))
        )
        self.assertUnusable("s3", "SSO Token")
        token = {"accessToken": "made-up", "expiresAt": "2999-01-01T00:00:00Z"}
        (self.home / f"{hashlib.sha1(start_url.encode()).hexdigest()}.json").write_text(
            json.dumps(token)
        )
        role = {"accessKeyId": "sso", "secretAccessKey": "a", "sessionToken": "b"}
        self.server.services["/federation"] = lambda: as_json(
            roleCredentials=role | {"expiration": int(time.time() + 3600) * 1000}
        )
        self.assertEqual(self.signer_of("s3"), "sso")

    @parameterized.parameters(
        ({"AWS_PROFILE": "absent"}, "absent.*could not be found"),
        ({"AWS_ACCESS_KEY_ID": "key"}, "AWS_SECRET_ACCESS_KEY"),
        ({"AWS_SECRET_ACCESS_KEY": "5ec2e7-5ec2e7"}, "AWS_ACCESS_KEY_ID"),
        ({"AWS_CA_BUNDLE": "absent.pem"}, "absent.pem"),
    )
    def test_broken_settings_are_an_error(self, variables, reason):
        os.environ.update(variables)
        self.assertUnusable("s3", reason)

    def test_credentials_near_their_end_are_renewed(self):
        (self.home / "config").write_text(f"[default]\ncredential_process = {self.home}/issue")
        self.enter_context(mock.patch.object(credentials, "_MIN_INTERVAL", datetime.timedelta(0)))
        soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
        for key in ("first", "second"):
            fields = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "made-up"}
            self.write_program("issue", f"echo '{json.dumps(fields | {'Expiration': str(soon)})}'")
            self.assertEqual(self.signer_of("s3"), key)

    def test_a_file_that_was_rewritten_is_read_again_after_a_refusal(self):
        self.write_keys(default="old")
        self.assertEqual(self.signer_of("s3"), "old")
        self.enter_context(mock.patch.object(sending, "FRESH_SECONDS", 0))
        expired = error(400, "ExpiredToken")
        self.server.mishap = lambda request: expired if request.signer == "old" else None
        self.assertIn("400 ExpiredToken", self.failure_of("s3://data/a.txt"))
        self.write_keys()
        self.assertIn("are now gone", self.failure_of("s3://data/a.txt"))
        self.write_keys(default="new")
        self.assertEqual(self.signer_of("s3"), "new")

    def test_keys_that_are_rotated_late_are_waited_for(self):
        self.write_keys(default="old")
        self.assertEqual(self.signer_of("s3"), "old")
        self.enter_context(mock.patch.object(sending, "FRESH_SECONDS", 0))
        self.enter_context(scripted.short_policy(patience=60, stall=15))
        refusals = itertools.count(1)

        def refuse_old_keys(request):
            if request.signer == "old" and next(refusals) == 7:
                self.write_keys(default="new")
            return error(400, "ExpiredToken") if request.signer == "old" else None

        self.server.mishap = refuse_old_keys
        self.assertEqual(self.signer_of("s3"), "new")


class RenewalTest(support.TestCase):
    def test_a_token_serves_until_it_expires_even_if_it_cannot_be_renewed(self):
        start = datetime.datetime.now(datetime.UTC)
        now = self.enter_context(mock.patch.object(credentials, "_now", return_value=start))
        expiry = start + datetime.timedelta(hours=1)
        fetch = mock.Mock(side_effect=[{"token": "a", "expires_at": expiry}, OSError, OSError])
        provider = credentials.Credentials(fetch)
        now.return_value = expiry - datetime.timedelta(minutes=1)
        self.assertEqual((provider()["token"], fetch.call_count), ("a", 2))
        now.return_value = expiry
        with self.assertRaisesRegex(Exception, "could not be renewed"):
            provider()


@support.slow
class GoogleTest(CredentialsTestCase):
    def use_metadata_service(self, host):
        """google-auth reads two of its variables once, when it is imported."""
        os.environ["GCE_METADATA_IP"] = host
        self.enter_context(
            mock.patch.multiple(
                "google.auth.compute_engine._metadata",
                _GCE_METADATA_HOST=host,
                _NO_GCE_CHECK=False,
                _GCE_PRODUCT_NAME_FILE=str(self.home / "absent"),
            )
        )

    def test_tokens_are_renewed_and_a_failure_of_their_service_is_outlasted(self):
        self.enter_context(mock.patch.object(credentials, "_MIN_INTERVAL", datetime.timedelta(0)))
        replies = itertools.chain(
            [as_json(access_token="first", expires_in=0)],
            [Reply(503)] * 3,
            itertools.repeat(as_json(access_token="second", expires_in=3600)),
        )
        self.enter_context(scripted.short_policy(patience=60, stall=15))
        use_google_login(self, lambda: next(replies))
        self.assertEqual(self.signer_of("gs"), "second")

    def test_broken_credentials_are_an_error(self):
        use_google_login(self, lambda: Reply(400, b'{"error": "invalid_grant"}'))
        self.assertUnusable("gs", "invalid_grant")
        os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = '{"private_key": "5ec2e7"}'
        self.assertUnusable("gs", "GOOGLE_APPLICATION_CREDENTIALS.*not found")
        del os.environ["GOOGLE_APPLICATION_CREDENTIALS"]
        (self.home / "application_default_credentials.json").write_text("{")
        self.assertUnusable("gs", "not a valid json")

    @parameterized.parameters(True, False)
    def test_a_virtual_machine(self, has_account):
        self.use_metadata_service(self.server.url.removeprefix("http://"))
        text = (("Metadata-Flavor", "Google"), ("Content-Type", "text/plain"))
        account = as_json(
            email="a@b.gserviceaccount.com", scopes=[], access_token="vm", expires_in=3600
        )
        self.server.mishap = lambda request: None if request.key else Reply(200, b"", text)
        self.server.services["/computeMetadata"] = lambda: Reply(200, b"googleapis.com", text)
        self.server.services["/computeMetadata/v1/instance/service-accounts"] = lambda: (
            account if has_account else Reply(404)
        )
        self.assertEqual(self.signer_of("gs"), "vm" if has_account else "")

    def test_the_commands_do_not_hide_a_virtual_machines_account(self):
        with mock.patch.dict(os.environ), mock.patch.object(command, "sys", mock.Mock(modules={})):
            del os.environ["NO_GCE_CHECK"]
            with contextlib.suppress(RuntimeError):  # TensorFlow's devices are set by now.
                command._start_tensorflow()
            check = (
                "from google.auth.compute_engine import _metadata as m; assert not m._NO_GCE_CHECK"
            )
            subprocess.run([sys.executable, "-c", check], check=True)

    def test_a_silent_metadata_service_is_asked_once(self):
        self.use_metadata_service("127.0.0.1:9")
        with self.assertLogs("google.auth.transport.requests", "DEBUG") as logs:
            self.assertEqual(self.signer_of("gs"), "")
        self.assertLen(logs.output, 1)

    def test_an_emulator_gets_no_token(self):
        use_google_login(self, lambda: as_json(access_token="real", expires_in=3600))
        os.environ["STORAGE_EMULATOR_HOST"] = os.environ.pop("GOOGLE_BASE_URL")
        self.assertEqual(self.signer_of("gs"), "")

    def test_obstores_own_variables(self):
        os.environ["GOOGLE_BEARER_TOKEN"] = "given"
        self.server.signers = {"given"}
        self.assertEqual(storage.children("gs://data"), ["a.txt"])


@support.slow
class AzureTest(CredentialsTestCase):
    @parameterized.parameters(
        (f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY}", "key"),
        ("SharedAccessSignature=sv=2023-11-03&sig=a%2Bb%3D", "a+b="),
    )
    def test_a_connection_string(self, fields, signer):
        endpoint = os.environ.pop("AZURE_STORAGE_SERVICE_ENDPOINT")
        del os.environ["AZURE_STORAGE_ACCOUNT"]
        os.environ["AZURE_STORAGE_CONNECTION_STRING"] = f"BlobEndpoint={endpoint};{fields};"
        self.assertEqual(self.signer_of("az"), signer)

    @parameterized.parameters(
        ("AZURE_STORAGE_ACCOUNT_KEY", AZURE_KEY, "key"),
        ("AZURE_STORAGE_SAS_TOKEN", "?sv=2023-11-03&sig=sas", "sas"),
        ("AZURE_STORAGE_TOKEN", "bearer", "bearer"),
    )
    def test_a_secret_in_a_variable(self, name, value, signer):
        os.environ[name] = value
        self.assertEqual(self.signer_of("az"), signer)

    def test_the_cli(self):
        self.write_program("az", "echo 'The refresh token has expired' >&2; exit 1")
        self.assertUnusable("az", "refresh token has expired")
        token = {"accessToken": "cli", "expires_on": int(time.time() + 3600)}
        self.write_program("az", f"echo '{json.dumps(token)}'")
        self.assertEqual(self.signer_of("az"), "cli")

    @parameterized.parameters(True, False)
    def test_a_virtual_machine(self, has_identity):
        os.environ["AZURE_POD_IDENTITY_AUTHORITY_HOST"] = self.server.url
        del os.environ["AZURE_TOKEN_CREDENTIALS"]
        token = as_json(access_token="vm", expires_in="3600", resource="", token_type="Bearer")
        refusal = as_json(error="invalid_request", error_description="Identity not found")
        self.server.services["/metadata"] = lambda: (
            token if has_identity else refusal._replace(status=400)
        )
        self.assertEqual(self.signer_of("az"), "vm" if has_identity else "")

    @parameterized.parameters(
        ({"AZURE_STORAGE_ACCOUNT": ""}, "Set AZURE_STORAGE_ACCOUNT"),
        ({"AZURE_STORAGE_CONNECTION_STRING": "5ec2e7"}, "malformed"),
        ({"AZURE_STORAGE_KEY": "5ec2e7!"}, "not Base64"),
        ({"AZURE_CLIENT_SECRET": "5ec2e7"}, "AZURE_TENANT_ID"),
    )
    def test_broken_settings_are_an_error(self, variables, reason):
        os.environ.update(variables)
        self.assertUnusable("az", reason)


if __name__ == "__main__":
    support.main()
