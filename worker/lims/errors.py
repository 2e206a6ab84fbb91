class TransientDeliveryError(Exception):
    """Delivery failed, but a retry of the same message may succeed."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class PermanentDeliveryError(Exception):
    """The receiver rejected the message. It is retried only on an explicit resend."""
