"""The one exception that users are meant to read."""


class InputError(ValueError):
    """A fault that the user can mend; its message names the file and the cause."""
