"""The loops over bytes and pixels. Each runs in C or, given `native=False`, in stock ops."""
