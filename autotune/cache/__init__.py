"""What tuning found, and the files that hold it."""

from autotune.cache.contents import Contents
from autotune.cache.records import Job, Key, ModelKey, Pin, Record, StoredLayer, StoredPlan, TransferCosts, Trial
from autotune.cache.store import Store

__all__ = [
    "Contents",
    "Job",
    "Key",
    "ModelKey",
    "Pin",
    "Record",
    "Store",
    "StoredLayer",
    "StoredPlan",
    "TransferCosts",
    "Trial",
]
