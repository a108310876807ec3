"""What Oxford Flowers102 is: its files, labels and masks. Private to tfext."""
