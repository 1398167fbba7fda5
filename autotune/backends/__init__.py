"""Devices, compilers and the C runtime. A backend compiles, allocates, copies, launches and times any kernel."""
