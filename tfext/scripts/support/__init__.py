"""The code behind the commands.

These two can be imported without TensorFlow:

    command.py       parses a command line, and reports a user's mistake in one line
    dataset.py       the DATASET operand and its flags

The others do the work:

    checker.py       finds the problems for `tfext check`
    export.py        writes the records for `tfext preprocess`
    tiles.py         draws an example's labels over its image
    sheet.py         lays those tiles out as a contact sheet or an animation
    predictions.py   reads folders of panoptic maps for `tfext show`
    synthetic.py     draws the small datasets of `tfext demo` and the tests
"""
