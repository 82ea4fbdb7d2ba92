"""Reading users' labels: their files, their values and their tables of classes."""
