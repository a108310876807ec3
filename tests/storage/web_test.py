"""What is sent to a web server, and what is made of its replies."""

import base64
import gzip
import io
import os
import subprocess
import traceback
import zlib
from unittest import mock

import pyarrow as pa
import pyarrow.parquet
from absl.testing import parameterized

import tfext
from tests import support
from tests.storage import scripted
from tests.storage.scripted import Reply, ranged, redirect
from tfext import storage
from tfext.storage import connections, redirects, web

CONTENT = support.noise(200_000).tobytes()
CSV = b"n,text\n" + b"".join(b"%d,row %d\n" % (n, n) for n in range(20_000))
LOGIN = "me:p%40ss%2Fw0rd"
BASIC = "Basic " + base64.b64encode(b"me:p@ss/w0rd").decode()


def read_urls(urls, **options):
    """Returns the contents that a table of URLs gives."""
    table = tfext.Table({"url": urls}, files={"data": "url"})
    return [row["data"] for row in support.rows(tfext.load(table, preprocess=None, **options))]


def with_login(url):
    return url.replace("://", f"://{LOGIN}@")


class ServerTestCase(support.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(scripted.short_policy())
        self.enter_context(mock.patch.dict(os.environ))
        for name in list(os.environ):
            if name.lower().endswith("_proxy"):
                del os.environ[name]

    def serve(self, respond=lambda request: ranged(request, CONTENT), **options):
        return self.enter_context(scripted.Server(respond, **options))

    def failure_of(self, function, *arguments):
        """Returns the whole traceback of a call that must fail."""
        with self.assertRaises((OSError, ValueError)) as caught:
            function(*arguments)
        return "".join(traceback.format_exception(caught.exception))


class RequestTest(ServerTestCase):
    def test_a_url_is_sent_as_given(self):
        server = self.serve(lambda request: ranged(request, request.target.encode()))
        targets = ["/a%2Fb", "/a%2fb", "/%2B%3D+=", "/%E9", "//a//b", "/a/../b", "/100%", "/a/"]
        targets += ["/a?x=%2f+|&x=/../", "/a?"]
        urls = [server.url + target for target in targets]
        self.assertEqual(read_urls(urls), [target.encode() for target in targets])

    def test_only_what_a_request_cannot_hold_is_escaped(self):
        server = self.serve(lambda request: ranged(request, request.target.encode()))
        urls = [server.url + rest for rest in ("/é a%20b", "/a\r\nb", "/a#part", "?q=/1")]
        self.assertEqual(read_urls(urls), [b"/%C3%A9%20a%20b", b"/a%0D%0Ab", b"/a", b"/?q=/1"])

    def test_signed_urls_of_one_host_share_their_connections(self):
        server = self.serve(lambda request: ranged(request, b"x"))
        urls = [f"{server.url}/{n}?signature={n}" for n in range(100)]
        with mock.patch.object(connections, "limit", lambda: 4):
            self.assertLen(read_urls(urls), 100)
        self.assertLessEqual(server.num_connections, 4)

    def test_a_password_is_sent_to_its_host_alone_and_never_shown(self):
        other = self.serve()

        def respond(request):
            if request.headers["Authorization"] != BASIC:
                return Reply(401)
            return {
                "/here": redirect(f"{server.url}/a"),
                "/away": redirect(f"{other.url}/a"),
                "/a": ranged(request, CONTENT),
            }.get(request.target, Reply(500))

        server = self.serve(respond)
        url = with_login(server.url)
        self.assertEqual(read_urls([f"{url}/a", f"{url}/here", f"{url}/away"]), [CONTENT] * 3)
        self.assertEqual({request.headers["Authorization"] for request in other.requests}, {None})
        # The connections that have carried the password do not add it by themselves.
        self.assertIn("401, access is denied", self.failure_of(storage.read, f"{server.url}/a"))
        message = self.failure_of(tfext.source, f"{url}/broken.csv")
        self.assertIn("got 500", message)
        self.assertNotIn("w0rd", message)

    def test_a_password_with_an_unescaped_slash_is_not_shown(self):
        url = "http://me:pass/w0rd@127.0.0.1:9/a.csv"
        self.assertNotIn("w0rd", self.failure_of(tfext.source, url))
        with self.assertFails(r"http://127.0.0.1:9/a.csv is unreadable .The URL is malformed"):
            read_urls([url])
        for plain in ("http://127.0.0.1:9/a@2x.png", "http://[::1]:9/a@2x.png"):
            self.assertEqual(storage.as_path(plain), plain)

    @parameterized.parameters("http_proxy", "HTTP_PROXY", "ALL_PROXY")
    def test_a_proxy(self, variable):
        server, proxy = self.serve(), self.serve(lambda request: Reply(200, b"by proxy"))
        os.environ[variable] = with_login(proxy.url)
        self.assertEqual(storage.read(f"{server.url}/a%2Fb"), b"by proxy")
        (request,) = proxy.requests
        self.assertEqual(request.target, f"{server.url}/a%2Fb")
        self.assertEqual(request.headers["Proxy-Authorization"], BASIC)
        os.environ["NO_PROXY"] = "127.0.0.1"
        self.assertEqual(storage.read(f"{server.url}/a"), CONTENT)

    def test_a_proxy_that_refuses_a_tunnel(self):
        server, proxy = self.serve(), self.serve(lambda request: Reply(407))
        os.environ["HTTPS_PROXY"] = with_login(proxy.url)
        message = self.failure_of(storage.read, server.url.replace("http:", "https:") + "/a")
        self.assertIn("got 407 from the proxy", message)
        self.assertNotIn("w0rd", message)

    @parameterized.parameters("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    def test_a_certificate_is_verified(self, variable):
        certificate = support.folder() / "server.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout - -out -"
        made = subprocess.run(command.split(), check=True, capture_output=True)
        certificate.write_bytes(made.stdout)
        url = f"{self.serve(certificate=certificate).url}/a"
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            os.environ.pop(name, None)
        self.assertRegex(self.failure_of(storage.read, url), "cannot be verified.*SSL_CERT_FILE")
        os.environ[variable] = str(certificate)
        self.assertEqual(storage.read(url), CONTENT)


class RedirectTest(ServerTestCase):
    def test_it_is_resolved_once_until_it_expires(self):
        signature = "first"

        def respond(request):
            return (
                ranged(request, CONTENT * 9) if request.target == f"/b?{signature}" else Reply(403)
            )

        mirror = self.serve(respond)
        server = self.serve(lambda request: redirect(f"{mirror.url}/b?{signature}"))
        url = f"{server.url}/a"
        stamp = storage.stat(url).stamp
        starts = range(0, stamp.size, 100_000)
        requests = [storage.Request(url, "", start, 10, stamp) for start in starts]
        expected = [(CONTENT * 9)[start : start + 10] for start in starts]
        self.assertEqual(storage.read_ranges(requests, 16), expected)
        self.assertLen(server.requests, 1)
        signature = "second"
        self.assertEqual(storage.read_ranges(requests, 16), expected)
        self.assertLen(server.requests, 2)

        mirror.respond = lambda request: Reply(403, request.target.encode())
        message = self.failure_of(storage.read_ranges, requests, 16)
        self.assertIn(f"{url}: 403", message)
        self.assertNotIn("second", message)

    def test_a_mirror_that_keeps_failing_is_left(self):
        first, second = mirrors = [self.serve(), self.serve()]
        url = f"{self.serve(lambda request: redirect(f'{mirrors[0].url}/b')).url}/a"
        stamp = storage.stat(url).stamp
        first.respond = lambda request: Reply(503)
        mirrors[0] = second
        with mock.patch.object(redirects, "_FAILING_MIRROR_SECONDS", 0):
            self.assertEqual(storage.read(url, 5, 10, stamp), CONTENT[5:15])

    def test_opening_again_sees_where_it_leads_now(self):
        latest = "/1.csv"

        def respond(request):
            if request.target == "/latest.csv":
                return redirect(latest, 307)
            return ranged(request, b"n\n" + request.target[1:2].encode())

        url = f"{self.serve(respond).url}/latest.csv"
        self.assertSame(tfext.source(url).column("n"), [1])
        latest = "/2.csv"
        self.assertSame(tfext.source(url).column("n"), [2])

    def test_one_that_leads_nowhere_is_the_fault_of_its_record(self):
        local_file = support.tree({"a": b"local"}) / "a"
        replies = {"/loop": redirect("/loop"), "/file": redirect(local_file.as_uri())}
        server = self.serve(lambda request: replies.get(request.target, Reply(200, b"x")))
        urls = [f"{server.url}/{name}" for name in ("loop", "file", "good")]
        self.assertEqual(read_urls(urls, on_error="skip"), [b"x"])
        self.assertIn("too many redirects", self.failure_of(storage.read, urls[0]))
        self.assertIn("no http(s) URL", self.failure_of(storage.read, urls[1]))


class ReplyTest(ServerTestCase):
    def test_a_table_of_urls_that_are_chunked_compressed_empty_or_gone(self):
        replies = {
            "/chunked": Reply(200, b"one", is_chunked=True),
            "/gone": Reply(410),
            "/gzip": Reply(200, gzip.compress(b"two"), {"Content-Encoding": "gzip"}),
            "/damaged": Reply(200, gzip.compress(CSV)[:99], {"Content-Encoding": "gzip"}),
            "/mislabelled": Reply(200, b"three", {"Content-Encoding": "UTF-8"}),
            "/empty": Reply(200),
        }
        server = self.serve(lambda request: replies[request.target])
        urls = [server.url + target for target in replies] + ["http://127.0.0.1:port/a"]
        self.assertEqual(read_urls(urls, on_error="skip"), [b"one", b"two", b"three", b""])
        with self.assertFails("gone is unreadable .410"):
            read_urls(urls)

    @parameterized.named_parameters(
        ("stored gzip", "gzip", gzip.compress, True),
        ("deflate", "deflate", zlib.compress, False),
        ("brotli", "br", lambda data: pa.compress(data, "brotli", asbytes=True), False),
        ("chunked", "identity", bytes, False),
    )
    def test_a_table_that_comes_compressed_or_chunked(self, encoding, compress, has_ranges):
        parquet = io.BytesIO()
        pa.parquet.write_table(pa.table({"n": range(20_000)}), parquet, compression="none")
        files = {"/a.csv": compress(CSV), "/a.parquet": compress(parquet.getvalue())}

        def respond(request):
            headers = {"Content-Encoding": encoding}
            if has_ranges:
                return ranged(request, files[request.target], headers)
            return Reply(200, files[request.target], headers, is_chunked=True)

        server = self.serve(respond)
        for target in files:
            self.assertSame(tfext.source(server.url + target).column("n"), list(range(20_000)))

    def test_a_file_without_ranges_is_downloaded_once_and_only_up_to_a_limit(self):
        body = gzip.compress(CONTENT * 9)
        server = self.serve(lambda request: Reply(200, body, {"Content-Encoding": "gzip"}))
        url = f"{server.url}/a"
        stamp = storage.stat(url).stamp
        starts = range(0, stamp.size, 100_000)
        requests = [storage.Request(url, "", start, 10, stamp) for start in starts]
        server.requests.clear()
        expected = [(CONTENT * 9)[start : start + 10] for start in starts]
        self.assertEqual(storage.read_ranges(requests, 16), expected)
        self.assertLen([each for each in server.requests if not each.headers["Range"]], 1)

        body = gzip.compress(bytes(2**22))
        for limit in (len(body) - 1, 2**21):
            with mock.patch.object(web, "_MAX_BYTES_WITHOUT_RANGES", limit):
                self.assertIn(f"over {limit:,} bytes", self.failure_of(storage.stat, url))

    def test_the_compression_of_a_tar_gz_is_not_undone_twice(self):
        tar = support.write_tar(support.folder() / "a.tar.gz", [("a.txt", b"x")], "w:gz")
        headers = {"Content-Encoding": "gzip"}
        server = self.serve(lambda request: ranged(request, tar.read_bytes(), headers))
        self.assertEqual(storage.read(f"{server.url}/a.tar.gz"), tar.read_bytes())
        rows = support.rows(tfext.load(f"{server.url}/a.tar.gz"))
        self.assertEqual(rows, [{"key": b"a", "text": b"x"}])

    def test_a_server_without_ranges_serves_a_table_but_no_records(self):
        url = f"{self.serve(lambda request: Reply(200, CSV)).url}/a.csv"
        self.assertLen(tfext.source(url), 20_000)
        self.assertStartsWith(storage.start_of(url), "n,text")
        self.assertIn("ignores ranges", self.failure_of(storage.read, url, 5, 10))

    def test_a_range_that_is_shorter_or_elsewhere(self):
        def respond(request):
            first = int(request.headers["Range"][len("bytes=") :].partition("-")[0])
            first = first if request.target == "/short" else 0
            headers = {"Content-Range": f"bytes {first}-{first + 9}/{len(CONTENT)}"}
            return Reply(206, CONTENT[first : first + 10], headers)

        url = self.serve(respond).url
        self.assertEqual(storage.read(f"{url}/short", 5, 25), CONTENT[5:30])
        self.assertIn("ignores ranges", self.failure_of(storage.read, f"{url}/elsewhere", 5, 10))

    def test_an_empty_file_and_one_that_has_shrunk(self):
        server = self.serve()
        url = f"{server.url}/a"
        stamp = storage.stat(url).stamp
        server.respond = lambda request: ranged(request, b"")
        self.assertEqual(storage.stat(url).stamp.size, 0)
        self.assertIn("has changed", self.failure_of(storage.read, url, 5, 10, stamp))


if __name__ == "__main__":
    support.main()
