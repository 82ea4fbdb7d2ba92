"""Reading images as the user's test pipeline does."""
