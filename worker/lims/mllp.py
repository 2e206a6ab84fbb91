"""HL7 over MLLP. A message counts as delivered only after a positive ACK with its control id."""

import asyncio

from worker.lims.config import MllpDestination
from worker.lims.errors import PermanentDeliveryError, TransientDeliveryError

_START_BLOCK, _END_BLOCK = b"\x0b", b"\x1c\r"


def send_mllp(destination: MllpDestination, message_id: str, message: str) -> None:
    try:
        acknowledgement = asyncio.run(
            asyncio.wait_for(_send_and_await_ack(destination, message_id, message), destination.timeout_seconds)
        )
    except TimeoutError:
        raise TransientDeliveryError(f"no acknowledgement within {destination.timeout_seconds:g} seconds") from None
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        raise TransientDeliveryError("the receiver gave no acknowledgement of this message") from None
    except OSError as error:
        raise TransientDeliveryError(f"the receiver cannot be reached: {error}") from None
    code, reason = acknowledgement
    if code not in ("AA", "CA"):
        # AE (original mode) and CR (enhanced mode) mean that the message itself is invalid.
        raise (PermanentDeliveryError if code in ("AE", "CR") else TransientDeliveryError)(
            f"the receiver answered {code} {reason}".strip()
        )


async def _send_and_await_ack(destination: MllpDestination, message_id: str, message: str) -> tuple[str, str]:
    reader, writer = await asyncio.open_connection(destination.host, destination.port)
    try:
        writer.write(_START_BLOCK + message.encode() + _END_BLOCK)
        await writer.drain()
        while True:
            reply = (
                (await reader.readuntil(_END_BLOCK))
                .removesuffix(_END_BLOCK)
                .rpartition(_START_BLOCK)[2]
                .decode(errors="replace")
            )
            segments = {line[:3]: [*line.split(reply[3:4] or "|"), "", "", ""] for line in reply.splitlines()}
            _, code, acknowledged_id, text, *_ = segments.get("MSA", [""] * 4)
            if acknowledged_id == message_id:
                return code, " ".join(filter(None, [text, *segments.get("ERR", [])[1:]]))
    finally:
        writer.close()
