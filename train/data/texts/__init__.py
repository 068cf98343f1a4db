"""From files of text to examples: rows, their forms, and their index."""
