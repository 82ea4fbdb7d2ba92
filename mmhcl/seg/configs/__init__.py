"""Reading a user's config, and rewriting its parts for images without labels."""
