"""The pixel loops, private to tfext. Each runs in C or, given `native=False`, in stock ops."""
