"""Tables: their files, and their rows as a source."""
