"""`autotune serve`: a cache's picks and bundles over HTTP. The only importer of FastAPI and uvicorn."""
