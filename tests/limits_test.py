"""Input beyond a stated limit is refused within a cap on memory and on CPU time."""

import json
import os
import struct
import tracemalloc
import zlib

from tests import support
from tfext.sources.tfrecord.framing import TFRECORD

# Runs each statement, and prints why it is refused. The caps are on top of what importing took.
PROGRAM = """
import json, resource, sys, time
from tfext import Schema
from tfext import ops
from tfext import pipeline
from tfext.sources.tfrecord.framing import TFRECORD
index_of = TFRECORD.index
for line in open("/proc/self/status"):
    if line.startswith("VmData"):
        resource.setrlimit(resource.RLIMIT_DATA, (int(line.split()[1]) * 1024 + 2**27, -1))
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 60, -1))
for code in json.loads(sys.argv[1]):
    try:
        exec(code)
        print("accepted")
    except ValueError as error:
        print(str(error).splitlines()[0])
"""


def record_header(length):
    """Returns the start of a TFRecord: its length, and the masked CRC-32C of that."""
    packed = struct.pack("<Q", length)
    crc = 0xFFFFFFFF
    for byte in packed:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    crc ^= 0xFFFFFFFF
    return packed + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def file_with(content, size=None):
    """Returns a new file's path as Python source. Up to `size` it is a hole that takes no disk."""
    path = support.folder() / "file"
    path.write_bytes(content)
    os.truncate(path, size or len(content))
    return repr(str(path))


def schema_with(columns):
    """Returns Python source that opens a schema file with these columns."""
    return f"Schema({file_with(json.dumps({'columns': columns}).encode())})"


class LimitsTest(support.TestCase):
    def test_a_huge_length_takes_no_memory(self):
        path = support.folder() / "data"
        path.write_bytes(record_header(2**40))
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        with self.assertRaisesRegex(ValueError, "record 0 declares 1,099,511,627,776 bytes"):
            TFRECORD.index(str(path))
        self.assertLess(tracemalloc.get_traced_memory()[1], 2**23)

    @support.slow
    def test_input_beyond_a_limit_is_refused_under_the_caps(self):
        huge_record = record_header(2**40)
        refusals = {
            f"index_of({file_with(huge_record, 2**33)})": "declares 1,099,511,627,776 bytes",
            f"index_of({file_with(zlib.compress(huge_record))})": "declares 1,099,511,627,776",
            f"index_of({file_with(record_header(2**31 - 1))})": "truncated, within record 0",
            f"Schema({file_with(b'{', 2**33)})": "the limit is 1,048,576 bytes",
            f"Schema({file_with(b'[' * 2**20)})": "not valid JSON",
            schema_with({f"{i}": {"type": "int8"} for i in range(1025)}): "1024 columns at most",
            schema_with({"a": {"type": "int8", "shape": [1] * 9}}): "at most 8 lengths",
            schema_with({"a": {"type": "int8", "shape": [2**30] * 8}}): "more values than",
            "pipeline('flip_lr|' * 2**20)": "the limit is 10,000",
            "pipeline('resize(' + '-' * 9000 + '1)')": "Cannot read the step",
            "pipeline('resize(9**9**9)')": "Cannot read the step",
            "pipeline('keep([0] * 10**12)')": "Cannot read the step",
            "pipeline('resize(65536)')": "from 1 to 65,?535",
            "pipeline('bert_tokenize(\"v\", 1048577)')": "max_len must be from 1",
            f"ops.BertTokenize({file_with(b'a', 2**33)}, 8)": "the limit is 67,108,864 bytes",
        }
        output, _ = support.python("-c", PROGRAM, json.dumps(list(refusals)))
        for answer, expected in zip(output.splitlines(), refusals.values(), strict=True):
            self.assertRegex(answer, expected)


if __name__ == "__main__":
    support.main()
