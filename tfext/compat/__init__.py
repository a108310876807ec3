"""Other libraries' call forms, over tfext's own parts."""
