"""What is measured of the images and of each candidate."""
