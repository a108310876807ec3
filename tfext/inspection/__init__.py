"""Looks at data before training: `tfext.show`, `tfext.check` and `tfext.stats`.

All three read a source as `load` does, but go on past a bad example. The commands of the same
names are thin fronts over them.

    reading.py       opens the splits, and gives each record's example or else its problem
    problems.py      `Problem`: what is wrong, and with which file or record

    checking.py      `check`, with the `Checker` that each kind of path is given

    statistics.py    `stats`, which adds up what measuring.py gives
    measuring.py     the op that reduces an example to a few numbers, in the graph

    showing.py       `show`, which runs the pipeline and hands its examples to the files below
    true_colours.py  undoes the normalization and the layout that a pipeline gave an image
    tiles.py         draws an example's labels over its image
    sheet.py         lays those tiles out as a contact sheet or an animation
    predictions.py   reads folders of predicted panoptic maps
"""
