"""The teachers' labels of the target."""
