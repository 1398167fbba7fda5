"""The CPU: its discovery, its C compiler, and kernels on the thread pool."""
