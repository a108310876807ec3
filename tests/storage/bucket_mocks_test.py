"""All three kinds of bucket against a mock: their keys, their failures and their reasons."""

import itertools
import os
import signal
import socket
import threading
import time
import traceback
from unittest import mock

from absl.testing import parameterized

import tfext
from tests import bucket_servers, support
from tests.bucket_servers import AZURE_ACCOUNT, AZURE_KEY, error
from tests.storage import scripted
from tests.storage.buckets_test import load_rows
from tfext import storage
from tfext.storage import connections, retrying, threads
from tfext.storage.buckets import sending

SCHEMES = ("s3", "gs", "az")


class MockTestCase(support.TestCase):
    """Points the three providers' endpoints at `self.server`, and gives no credentials."""

    def setUp(self):
        super().setUp()
        self.server = self.enter_context(bucket_servers.Store())
        self.home = self.enter_context(
            bucket_servers.isolated(
                AWS_ENDPOINT_URL=self.server.url,
                GOOGLE_BASE_URL=self.server.url,
                AZURE_STORAGE_ACCOUNT=AZURE_ACCOUNT,
                AZURE_STORAGE_SERVICE_ENDPOINT=f"{self.server.url}/{AZURE_ACCOUNT}",
            )
        )
        self.server.objects["a.txt"] = b"text"
        self.enter_context(scripted.short_policy(stall=15))

    def failure_of(self, url, function=storage.read):
        """Returns all that a user would see of the error that reading `url` gives."""
        with self.assertRaises(storage.StoreError) as caught:
            function(url)
        return "".join(traceback.format_exception(caught.exception))


class SignedTestCase(MockTestCase):
    def setUp(self):
        super().setUp()
        os.environ.update(
            AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="made-up", AZURE_STORAGE_KEY=AZURE_KEY
        )
        use_google_login(self, lambda: bucket_servers.as_json(access_token="key", expires_in=3600))
        self.server.signers = {"key"}

    def upload(self, folder, url):
        files = [path for path in folder.rglob("*") if path.is_file()]
        targets = [f"{url}/{path.relative_to(folder)}" for path in files]
        storage.upload(list(map(str, files)), targets)


def use_google_login(test, token_service):
    """Writes the credentials of an external account, whose token is exchanged at the mock."""
    (test.home / "token").write_text("from another provider")
    settings = bucket_servers.as_json(
        type="external_account",
        audience="//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/a/providers/b",
        subject_token_type="urn:ietf:params:oauth:token-type:jwt",
        token_url=f"{test.server.url}/token",
        credential_source={"file": str(test.home / "token")},
    )
    (test.home / "google.json").write_bytes(settings.body)
    os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = str(test.home / "google.json")
    test.server.services["/token"] = token_service


@support.slow
class KeysTest(SignedTestCase):
    @parameterized.parameters(
        "s3a://data",
        "gs://data",
        "az://data",
        f"abfss://data@{AZURE_ACCOUNT}.dfs.core.windows.net",
    )
    def test_it_gives_what_the_disk_gives(self, bucket):
        self.server.page_size = 2
        names = ["cat/a.png?width=3", "cat/b.png?w=3&h=4.png", "cat/c #+%2F.png", "dog é/d.png"]
        photos = support.tree(dict.fromkeys(["cat/e.png", *names], b"image"))
        records = support.numbered_files(3, 4)
        for root in (photos, records):
            url = f"{bucket}/{root.name}"
            self.upload(root, url)
            self.assertSame(load_rows(url, shuffle=True), load_rows(root, shuffle=True))
        storage.remove(f"{bucket}/a.txt")
        self.assertFalse(storage.exists(f"{bucket}/a.txt"))

    @parameterized.parameters(*SCHEMES)
    def test_keys_that_obstore_refuses(self, scheme):
        self.server.page_size = 2
        names = ["cat/a +.png", "cat/b\x01.png", "cat/Icon\r", "do\tg/c.png", "dog/d.png"]
        root = support.tree({name: name.encode() for name in names})
        self.server.objects = {f"photos/{name}": name.encode() for name in names}
        unreachable = ["/top", "logs//a", "photos//a", "photos/cat//a", "photos/../a"]
        self.server.objects |= dict.fromkeys([*unreachable, "photos/", "photos/cat/"], b"")
        self.assertEqual(storage.children(f"{scheme}://data"), ["logs", "photos"])
        self.assertSame(load_rows(f"{scheme}://data/photos"), load_rows(root))

        url = f"{scheme}://data/photos/cat/b\x01.png"
        with storage.open_file(url, block=2) as file:
            file.seek(4)
            self.assertEqual(file.read(2), b"b\x01")
            self.server.objects["photos/cat/b\x01.png"] = b"0123456789"
            with self.assertRaisesRegex(storage.StoreError, "has changed"):
                file.read()
        self.assertIn("cannot be read", self.failure_of(f"{scheme}://data/../other/\x01"))

    @parameterized.parameters("photos/cat//b.jpg", "photos//cat/b.png", "photos/cat//b.txt")
    def test_data_after_two_slashes_is_not_left_out(self, key):
        self.server.objects = dict.fromkeys(["photos/cat/a.png", "photos/cat/a.txt", key], b"x")
        for scheme in SCHEMES:
            with self.assertRaisesRegex(storage.StoreError, "the key photos.*//.* has `//`"):
                tfext.source(f"{scheme}://data/photos")

    def test_a_signature_in_the_url_is_refused_and_not_shown(self):
        for url in (
            "az://data/a?sv=1&sig=5ec2e7",
            "s3://data/a?X-Amz-Signature=5ec2e7",
            "s3a://KEY:5ec2e7/+@data/a",
        ):
            with self.assertRaisesRegex(
                ValueError, "data/a: (only an http|put the keys)"
            ) as caught:
                tfext.source(url)
            self.assertNotIn("5ec2e7", str(caught.exception))


@support.slow
class FailuresTest(SignedTestCase):
    def use_fake_clock(self):
        """Makes the pauses between tries pass at once. Returns a function that tells the time."""
        skipped = []

        def now():
            return time.monotonic() + sum(skipped)

        clock = mock.Mock(wraps=time, monotonic=now)
        for module in ("retrying", "buckets.bucket"):
            self.enter_context(mock.patch(f"tfext.storage.{module}.time", clock))
        self.enter_context(mock.patch.object(threads, "pause", skipped.append))
        self.enter_context(scripted.short_policy(**retrying.Policy()._asdict()))
        return now

    @parameterized.parameters(*SCHEMES)
    def test_it_outlasts_two_minutes_of_failures(self, scheme):
        now = self.use_fake_clock()
        end = now() + 125
        mishaps = itertools.cycle([error(503, "SlowDown"), error(500), "cut", error(429)])
        self.server.mishap = lambda request: next(mishaps) if now() < end else None
        self.assertEqual(storage.read(f"{scheme}://data/a.txt"), b"text")
        self.server.mishap = lambda request: error(503, "SlowDown", "Reduce your request rate.")
        message = self.failure_of(f"{scheme}://data/a.txt")
        self.assertRegex(message, "a.txt: 503 SlowDown: Reduce your request rate, at try")

    @parameterized.product(scheme=SCHEMES, function=[storage.read, storage.children])
    def test_it_obeys_retry_after(self, scheme, function):
        now = self.use_fake_clock()
        end = now() + 40
        early = []

        def throttle(request):
            if now() < end:
                early.append(request)
                return error(429, Retry_After="40")
            return None

        self.server.mishap = throttle
        self.assertNotEmpty(
            function(f"{scheme}://data/{'a.txt' if function is storage.read else ''}")
        )
        self.assertLen(early, 2)  # obstore's, and the one that learns the header.

    def test_a_long_listing_gets_through_failures_at_random(self):
        self.server.objects = {f"{n:02}": b"" for n in range(30)}
        self.server.page_size = 1
        self.enter_context(scripted.short_policy(patience=60, stall=15))
        mishaps = itertools.cycle([None, None, None, error(500)])
        self.server.mishap = lambda request: next(mishaps)
        self.assertEqual(storage.children("s3://data"), list(self.server.objects))

    @parameterized.parameters(*SCHEMES)
    def test_a_missing_object_can_be_skipped_and_a_missing_bucket_cannot(self, scheme):
        urls = [f"{scheme}://data/a.txt", f"{scheme}://data/gone"]
        table = tfext.Table({"url": urls}, files={"file": "url"})
        self.assertLen(load_rows(table, on_error="skip"), 1)
        reason = "404 (NoSuchBucket|ContainerNotFound): The specified bucket does not exist"
        self.assertRegex(self.failure_of(f"{scheme}://absent/a.txt"), reason)
        self.assertRegex(self.failure_of(f"{scheme}://absent/photos", tfext.source), reason)

    def test_the_reason_is_shown_and_the_token_in_the_reply_is_not(self):
        os.environ["AWS_SESSION_TOKEN"] = "5ec2e7-5ec2e7"
        for reply, reason in [
            (
                error(400, "ExpiredToken", "It has expired.", "<Token-0>5ec2e7</Token-0>"),
                "400 ExpiredToken: It has expired",
            ),
            (error(403, "InvalidToken", "Not 5ec2e7-5ec2e7"), "access is denied .403 InvalidToken"),
        ]:
            self.server.mishap = lambda request, reply=reply: reply
            for function in (storage.read, storage.stat, storage.children):
                message = self.failure_of("s3://data/a.txt", function)
                self.assertRegex(message, reason)
                self.assertNotIn("5ec2e7", message)

    @parameterized.parameters(
        (error(301, "PermanentRedirect", x_amz_bucket_region="eu-west-3"),),
        (error(400, "AuthorizationHeaderMalformed", extra="<Region>eu-west-3</Region>"),),
    )
    def test_it_follows_the_region(self, reply):
        self.server.mishap = lambda request: reply if request.region != "eu-west-3" else None
        self.assertEqual(storage.stat("s3://data/a.txt").stamp.size, 4)
        self.server.requests.clear()
        self.assertEqual(storage.read("s3://data/a.txt"), b"text")
        self.assertLen(self.server.requests, 1)

    @parameterized.parameters(
        ("s3", "AWS_ENDPOINT_URL"),
        ("gs", "GOOGLE_BASE_URL"),
        ("az", "AZURE_STORAGE_SERVICE_ENDPOINT"),
    )
    def test_a_wrong_endpoint_is_soon_an_error(self, scheme, variable):
        now = self.use_fake_clock()
        closed = self.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        os.environ[variable] = endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        start = now()
        message = self.failure_of(f"{scheme}://never-reached/a.txt")
        self.assertIn(f"no reply from {endpoint} (Connection refused)", message)
        self.assertLess(now() - start, retrying.POLICY.patience)
        os.environ[variable] = "127.0.0.1:9"
        self.assertIn("is no http(s):// URL", self.failure_of(f"{scheme}://data/a.txt"))

    def test_a_token_goes_to_no_host_outside_azure(self):
        message = self.failure_of("abfss://data@photos.dfs.localhost/a.txt")
        self.assertIn("ACCOUNT.dfs.core.windows.net", message)

    @parameterized.parameters(("s3", "AWS"), ("gs", "GOOGLE"), ("az", "AZURE"))
    def test_the_providers_proxy_is_used(self, scheme, prefix):
        proxy = self.enter_context(bucket_servers.Store())
        proxy.objects = {"a.txt": b"by proxy", "odd\x01": b""}
        os.environ[f"{prefix}_PROXY_URL"] = proxy.url
        self.assertEqual(storage.read(f"{scheme}://data/a.txt"), b"by proxy")
        self.assertEqual(storage.children(f"{scheme}://data"), ["a.txt", "odd\x01"])
        self.assertEmpty(self.server.requests)

    def test_ctrl_c_ends_the_wait_for_a_stalled_bucket(self):
        released = threading.Event()
        self.addCleanup(released.set)
        # A process that a shell has started in the background ignores the signal.
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, previous_handler)

        def stall(request):
            os.kill(os.getpid(), signal.SIGINT)
            released.wait()

        self.server.mishap = stall
        with self.assertRaises(KeyboardInterrupt):
            storage.read("s3://data/a.txt")

    def test_many_buckets_share_the_budget_of_idle_connections(self):
        self.enter_context(mock.patch.object(connections, "limit", lambda: 16))
        self.server.mishap = lambda request: time.sleep(0.02)
        for number in range(8):
            storage.overlapped(storage.read, [f"s3://data{number}/a.txt"] * 32)
        for _ in range(500):  # The server learns a little later that a connection is closed.
            if len(self.server.connections) > 16:
                time.sleep(0.01)
        self.assertLessEqual(len(self.server.connections), 16)

    def test_a_forked_child_is_advised_to_spawn(self):
        storage.read("s3://data/a.txt")
        with mock.patch.object(sending, "os", mock.Mock(getpid=lambda: 0)):
            self.assertRegex(self.failure_of("s3://data/a.txt"), "forked after.*spawn")

    def test_a_missing_library_is_named(self):
        with (
            mock.patch.dict("sys.modules", {"tfext.storage.buckets.s3": None}),
            self.assertRaisesRegex(ImportError, r"tfext\[cloud\]"),
        ):
            storage.read("s3://data/a.txt")


if __name__ == "__main__":
    support.main()
