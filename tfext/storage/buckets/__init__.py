"""The store for buckets: S3, Google Cloud Storage and Azure Blob Storage.

Each provider's own library finds the credentials, and obstore signs and sends the requests:

    store.py        the six operations of a store
    sending.py      sends one request: retries it, follows a region, and renews credentials
    clients.py      keeps the open buckets, and obstore's clients for them
    failures.py     reads the store's reason out of an error, and leaves secrets out of it
    bucket.py       a bucket's address and credentials; `s3.py`, `gcs.py` and `azure.py` find them
    credentials.py  keeps credentials until they near their end
    listing.py      lists a folder without obstore

obstore shows no header of a failed reply, and refuses a whole listing for one key with `//` or a
control character. In these rare cases tfext sends a *direct request*, with `Bucket.request`.

Only the modules of the providers import their libraries, and only once a bucket is opened.
"""

from tfext.storage.buckets.clients import SCHEMES
from tfext.storage.buckets.store import Buckets

__all__ = ["SCHEMES", "Buckets"]
