"""A tf.data service on loopback, whose workers are processes of their own."""

import tensorflow as tf

from tests import support

_WORKER = """
import sys
import tensorflow as tf
if sys.argv[2] == "True":
    import tfext
    assert tfext.ops.load_kernels()
service = tf.data.experimental.service
worker = service.WorkerServer(service.WorkerConfig(sys.argv[1], "localhost:%port%"))
print("ready", flush=True)
worker.join()
"""


def start(test, num_workers=1, native=True):
    """Runs a service until `test` ends. Returns the argument of `Dataset.apply` that uses it.

    Without `native`, the workers do not import tfext.
    """
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    test.addCleanup(dispatcher.stop)
    address = dispatcher.target.split("://")[1]
    workers = [support.start_python("-c", _WORKER, address, native) for _ in range(num_workers)]
    for worker in workers:
        test.addCleanup(worker.kill)
        test.assertEqual(worker.stdout.readline(), "ready\n")
    return service.distribute(service.ShardingPolicy.DYNAMIC, address)
