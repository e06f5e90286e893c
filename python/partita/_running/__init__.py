"""The processes and folders behind a loaded program. See docs/python-ranks.md."""
