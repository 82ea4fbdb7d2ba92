"""Finding and decoding users' images."""
