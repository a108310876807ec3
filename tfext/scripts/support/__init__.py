"""The code behind the commands.

These two can be imported without TensorFlow:

    command.py       parses a command line, and reports a user's mistake in one line
    dataset.py       the DATASET operand and its flags

The others do the work:

    export.py        writes the records for `tfext preprocess`
    destination.py   where that writes each split, and what it may replace there
    synthetic.py     draws the small datasets of `tfext demo` and the tests
    sample_*.py      write the datasets of `tfext samples`; sample_data.py calls the others
"""
