"""Labels that tools export as shapes: a reader for each format, and the masks that they give."""
