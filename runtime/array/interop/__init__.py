"""Other libraries' arrays, coming in and going out."""
