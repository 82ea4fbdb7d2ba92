"""Windows with nothing to learn from."""

from mmhcl.views import Window


def is_blank(window: Window) -> bool:
    """Whether a window is flat, as behind a lens cap or in glare, or is nothing but noise."""
    grey, valid = window.image.float().mean(0), window.valid
    pairs = valid[:, 1:] & valid[:, :-1]
    if pairs.sum() < 2:
        return True
    variance = grey[valid].var()
    # In noise, neighbours are as far apart as any two pixels: twice the variance.
    step = (grey[:, 1:] - grey[:, :-1])[pairs].square().mean()
    return bool(step >= 1.8 * variance)
