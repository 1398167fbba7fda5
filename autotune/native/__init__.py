"""The Python side of the C runtime: programs, their encoding in bytes, and host memory."""
