"""The commands. Each runs as `tfext NAME` and as `python -m tfext.scripts.NAME`."""
