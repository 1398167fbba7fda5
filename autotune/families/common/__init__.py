"""What the families of both backends share: how a problem maps onto the rows and columns of its kernel."""
