"""Lets a later run find the snapshot that `Dataset.snapshot` wrote.

TensorFlow keeps a snapshot in a folder named after a hash of the dataset's graph. Its hasher caches
each node by its address, also after the function that held the node is freed. So for a graph with
several large functions, as all of tfext's are, the hash differs from one call to the next, and the
snapshot is written anew in every run. Here the hash is computed from the graph's content instead.

It assumes that `SnapshotDatasetV2` takes the attribute `hash` in place of its own, and that the
private `_SnapshotDataset` passes its `_common_args` on to that op.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Iterable

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.data.ops.dataset_ops import UnaryUnchangedStructureDataset
from tensorflow.python.data.ops.snapshot_op import _SnapshotDataset

from tfext.common.datasets import Dataset, to_variant


class WithStableSnapshot(UnaryUnchangedStructureDataset):
    """The same dataset, except that its `snapshot` is found again by an equal dataset."""

    def __init__(self, dataset: Dataset) -> None:
        self._input_dataset = dataset
        super().__init__(dataset, to_variant(dataset))

    def snapshot(
        self,
        path: str | os.PathLike[str],
        compression: str | None = "AUTO",
        reader_func: Callable[[Dataset], Dataset] | None = None,
        shard_func: Callable[..., tf.Tensor] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """As `tf.data.Dataset.snapshot`."""
        if not tf.executing_eagerly():  # The graph has no value yet.
            return super().snapshot(path, compression, reader_func, shard_func, name)
        options = {"compression": compression, "reader_func": reader_func, "name": name}
        if shard_func is not None:
            return _HashedSnapshot(self, os.fspath(path), shard_func, **options)
        num_shards = os.cpu_count() or 1  # The default reader takes turns among as many.
        numbered = _HashedSnapshot(
            self.enumerate(), os.fspath(path), lambda index, _: index % num_shards, **options
        )
        return numbered.map(lambda _, element: element)


class _HashedSnapshot(_SnapshotDataset):
    @property
    def _common_args(self) -> dict[str, object]:
        content_hash = graph_hash(self._input_dataset, str(self._compression))
        return {**super()._common_args, "hash": content_hash, "hash_valid": True}


def graph_hash(dataset: Dataset, salt: str = "") -> int:
    """Returns 63 bits that depend on the dataset's ops and constants.

    They do not depend on the names of its functions and transformations, which TensorFlow numbers
    in the order in which the process makes them.
    """
    ignore = tf.data.experimental.ExternalStatePolicy.IGNORE
    serialized = tf.raw_ops.DatasetToGraphV2(
        input_dataset=to_variant(dataset), external_state_policy=ignore.value
    )
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    functions = {function.signature.name: function for function in graph.library.function}

    @functools.cache
    def hash_function(name: str) -> bytes:
        function = functions[name]
        inputs = [argument.name for argument in function.signature.input_arg]
        outputs = [function.ret[argument.name] for argument in function.signature.output_arg]
        return hash_nodes(function.node_def, repr((inputs, outputs)))

    def hash_nodes(nodes: Iterable[NodeDef], prefix: str) -> bytes:
        digest = hashlib.sha256(prefix.encode())
        for node in nodes:
            op = hash_function(node.op) if node.op in functions else node.op
            digest.update(repr((node.name, op, list(node.input))).encode())
            for key, value in sorted(node.attr.items()):
                called = [value.func] if value.HasField("func") else value.list.func
                if called:
                    digest.update(b"".join(hash_function(function.name) for function in called))
                elif key != "metadata" and not key.startswith("_"):
                    digest.update(key.encode() + value.SerializeToString(deterministic=True))
        return digest.digest()

    return int.from_bytes(hash_nodes(graph.node, salt)[:8]) >> 1
