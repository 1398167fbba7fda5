"""`autotune explain`: which side wins and why, where the time goes, and what would help. It only reads a cache."""
