"""What ncnn, TNN and TFLite have in common: a list of layers and of the tensors between them."""
