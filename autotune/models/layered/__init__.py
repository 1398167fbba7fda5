"""What ncnn and TNN have in common: a text that lists layers and the blobs between them, with the weights elsewhere."""
