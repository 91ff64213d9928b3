class StorageError(Exception):
    """The database cannot be used. The message says why, and holds no password."""


class NoDatabaseError(StorageError):
    """Nothing has been stored at this place yet."""


class InterruptedTransaction(StorageError):
    """The connection was lost, or the server broke a deadlock. Another try may succeed."""
