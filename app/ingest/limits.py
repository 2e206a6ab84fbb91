"""The size limits of one specimen."""

from models.errors import UnreadableImageError
from models.images.pages import MAX_PAGES

MAX_FIELDS = MAX_PAGES
MAX_SPECIMEN_BYTES = 4_000_000_000


def build_limit_error(name: str) -> UnreadableImageError:
    limit = f"{MAX_FIELDS:,} fields or {MAX_SPECIMEN_BYTES // 10**9} GB"
    return UnreadableImageError(name, f"the specimen is over the limit of {limit}")
