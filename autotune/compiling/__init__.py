"""`torch.compile(model, backend="autotune")`. Importing any module of this package but `report` imports torch."""
