class SmearscopeError(Exception):
    """An error that the user can correct. Its message is shown verbatim, without a traceback."""


class UnreadableImageError(SmearscopeError):
    def __init__(self, filename: str, cause: str) -> None:
        super().__init__(f"{filename}: {cause}")
        self.cause = cause


class BundleError(SmearscopeError):
    """The model bundle is missing or corrupt, or cannot run on the requested device."""
