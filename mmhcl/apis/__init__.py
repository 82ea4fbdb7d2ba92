"""The commands, as functions. ``mmhcl`` itself exports them."""
