"""`torch.compile(model, backend="autotune")`. Importing any module of this package imports torch."""
