"""How long requests are retried, on a clock that only pauses move."""

import email.utils
import socket
import time
import types
from unittest import mock

from absl.testing import parameterized

from tests import support
from tests.storage import scripted
from tests.storage.scripted import Reply
from tfext import storage
from tfext.storage import retrying, threads


class RetryingTest(support.TestCase):
    def setUp(self):
        super().setUp()
        self.pauses = []
        clock = types.SimpleNamespace(monotonic=lambda: 1 + self.elapsed(), time=time.time)
        self.enter_context(scripted.short_policy(**retrying.Policy()._asdict()))
        self.enter_context(mock.patch.object(retrying, "time", clock))
        self.enter_context(mock.patch.object(threads, "pause", self.pauses.append))

    def elapsed(self):
        return sum(self.pauses)

    def serve(self, respond):
        return f"{self.enter_context(scripted.Server(respond)).url}/a"

    @parameterized.parameters(408, 429, 500, 502, 503, 504)
    def test_it_outlasts_two_minutes_of_failures(self, status):
        url = self.serve(lambda _: Reply(status) if self.elapsed() < 150 else Reply(200, b"x"))
        with self.assertLogs("tfext") as logs:
            self.assertEqual(storage.read(url), b"x")
        self.assertBetween(len(self.pauses), 15, 40)
        self.assertBetween(len(logs.output), 2, 5)
        self.assertEndsWith(logs.output[0], f"/a: got {status}. Still trying.")

    def test_a_lasting_failure_ends_the_run_once(self):
        url = self.serve(lambda _: Reply(503))
        with self.assertRaisesRegex(storage.StoreError, r"/a: got 503, at try \d+, after 3\d\d s"):
            storage.read(url)
        self.pauses.append(1)
        num_pauses = len(self.pauses)
        with self.assertRaisesRegex(storage.StoreError, "got 503, at try 1,"):
            storage.read(url)  # As a read that was sent ahead.
        self.assertLen(self.pauses, num_pauses)
        self.pauses.append(100)
        with self.assertRaisesRegex(storage.StoreError, r"after 3\d\d s"):
            storage.read(url)

    @parameterized.named_parameters(
        ("seconds", lambda: {"Retry-After": "100"}),
        ("date", lambda: {"Retry-After": email.utils.formatdate(time.time() + 101, usegmt=True)}),
        ("rate limit", lambda: {"RateLimit": '"resolvers";r=0;t=100'}),
    )
    def test_it_waits_as_long_as_the_server_asks(self, headers):
        url = self.serve(lambda _: Reply(200, b"x") if self.pauses else Reply(429, b"", headers()))
        self.assertEqual(storage.read(url), b"x")
        (pause,) = self.pauses
        self.assertBetween(pause, 90, 102)

    def test_a_wait_that_is_too_long_or_unreadable(self):
        url = self.serve(lambda _: Reply(429, headers={"Retry-After": "86400"}))
        with self.assertRaisesRegex(storage.StoreError, "got 429, .* asks to wait 86400 s"):
            storage.read(url)
        soon = Reply(503, headers={"Retry-After": "soon"})
        self.assertEqual(storage.read(self.serve(lambda _: Reply() if self.pauses else soon)), b"")

    def test_a_refusal_is_not_retried(self):
        with self.assertRaisesRegex(storage.StoreError, "got 400"):
            storage.read(self.serve(lambda _: Reply(400)))
        self.assertEmpty(self.pauses)

    def test_a_host_that_has_never_answered_fails_soon(self):
        with socket.socket() as unused_port:
            unused_port.bind(("127.0.0.1", 0))
            with self.assertRaisesRegex(storage.StoreError, "connect.*after [2-5] s"):
                storage.read(f"http://127.0.0.1:{unused_port.getsockname()[1]}/a")

    def test_a_host_that_has_answered_may_be_gone_for_minutes(self):
        def attempt():
            if 0 < self.elapsed() < 150:
                raise retrying.UnreachableError("its name is unknown")
            return "answer"

        retrying.send("s3://bucket/a", attempt)
        self.pauses.append(1)
        self.assertEqual(retrying.send("s3://bucket/b", attempt), "answer")

    def test_a_new_host_in_a_table_of_urls_may_be_too(self):
        def attempt():
            if self.elapsed() < 150:
                raise retrying.UnreachableError("its name is unknown")
            return "answer"

        with retrying.expecting_new_hosts():
            with self.assertRaisesRegex(storage.StoreError, "after [2-5] s"):
                retrying.send("s3://first/a", attempt)
            retrying.send("s3://second/a", lambda: "answer")
            self.assertEqual(retrying.send("s3://third/a", attempt), "answer")


if __name__ == "__main__":
    support.main()
