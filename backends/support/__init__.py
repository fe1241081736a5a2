"""What the three real drivers share."""
