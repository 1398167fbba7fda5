"""What tuning found, and the file that holds it."""

from autotune.cache.records import Job, Key, Link, Record, Trial
from autotune.cache.store import Contents, ModelKey, Store

__all__ = ["Contents", "Job", "Key", "Link", "ModelKey", "Record", "Store", "Trial"]
