from models.errors import SmearscopeError


class StorageError(SmearscopeError):
    """The disk, the database or the image store is temporarily unavailable."""


class NotFoundError(SmearscopeError):
    """No stored resource has the requested id or name."""


class ConflictError(SmearscopeError):
    """The request conflicts with the stored state."""
