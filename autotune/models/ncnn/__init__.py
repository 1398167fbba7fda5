"""Reads ncnn's `.param` text and `.bin` weights. Every tensor is ncnn's blob with a batch axis in front."""
