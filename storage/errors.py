class StorageError(Exception):
    """The database cannot be used. The message says why, and holds no password."""


class NoDatabaseError(StorageError):
    """Nothing has been stored at this place yet."""
