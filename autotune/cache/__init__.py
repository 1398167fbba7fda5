"""What tuning found, and the files that hold it."""

from autotune.cache.contents import Contents
from autotune.cache.records import Job, Key, Link, ModelKey, Pin, Record, StoredLayer, StoredPlan, Trial
from autotune.cache.store import Store

__all__ = ["Contents", "Job", "Key", "Link", "ModelKey", "Pin", "Record", "Store", "StoredLayer", "StoredPlan", "Trial"]
