"""Labels, scores and pictures of predictions. Nothing here imports mmseg."""
