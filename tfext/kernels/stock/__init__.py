"""Each kernel's twin in stock ops: its oracle, and the path for `native=False`."""
