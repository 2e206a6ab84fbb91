"""Assigns each patient permanently to the training, validation or test split.

Patients are hashed to buckets, and a bucket's split is stored when it is first used. Unlike a plain hash, this keeps
small sets balanced. Unlike a row per patient, it retains no identifier after the patient's reports are deleted.
"""

import hashlib
import itertools
import random
from collections.abc import Collection

from sqlalchemy import select

from worker.storage.database import Database
from worker.storage.tables import split_buckets

_SPLIT_CYCLE = ("train", "val", "train", "train", "test")


def assign_splits(database: Database, patient_keys: Collection[str]) -> dict[str, str]:
    bucket_by_key = {key: _compute_bucket(key) for key in patient_keys}
    query = select(split_buckets.c.bucket, split_buckets.c.split)
    with database.begin_write() as connection:
        assigned = set(connection.scalars(query))
        # Shuffle, so that a split in an export reveals nothing about the patient id's hash.
        new_buckets = list(set(bucket_by_key.values()) - assigned)
        random.shuffle(new_buckets)
        splits = itertools.islice(itertools.cycle(_SPLIT_CYCLE), len(assigned), None)
        # In a concurrent export, the first insert of a bucket wins. Sorted inserts cannot deadlock.
        for bucket, split in sorted(zip(new_buckets, splits, strict=False)):
            upsert = database.build_upsert(split_buckets).values(bucket=bucket, split=split)
            connection.execute(upsert.on_conflict_do_nothing())
        split_by_bucket = dict(connection.execute(query).all())
    return {key: split_by_bucket[bucket] for key, bucket in bucket_by_key.items()}


def _compute_bucket(patient_key: str) -> int:
    """The buckets are stored, so a change to this function would move patients between splits."""
    return hashlib.sha256(patient_key.encode()).digest()[0]
