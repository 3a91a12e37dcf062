"""The quality of every detector beside tuned Canny: a table, curves and crops."""
