"""A stock segmentor's predictions, and their scores in mmseg's test loop."""
