"""What a user's few labels show, and what they correct."""
