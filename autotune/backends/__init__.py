"""Devices, compilers and the C runtime. A backend compiles, allocates, copies, launches and times; it knows no operator."""
