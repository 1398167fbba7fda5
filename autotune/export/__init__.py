"""`autotune export`: a tuned model as a C library, for applications without Python."""
