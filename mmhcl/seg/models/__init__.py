"""Building a stock segmentor, and wrapping it to be trained without labels."""
