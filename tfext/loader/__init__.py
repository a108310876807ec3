"""`tfext.load`: from a source and a pipeline to a `tf.data.Dataset`.

    chunks ->  order  ->  read          ->  each example    ->  each batch         ->  errors
    0, 1, ...  pure       many in flight    draw, describe      render, collate, mix   raise or skip

It all runs in the graph. Two rules make it exact. The order and every random draw are pure
functions of the epoch and the position in it, so that any part can be computed, resumed or read
ahead. And no element is dropped on the way: a bad example travels on to the end, marked as failed.

The loader knows no op and no source by name. Start with these three files:

    load.py         Checks the arguments.
    chain.py        Builds the dataset, from top to bottom. The files below are its parts.
    plan.py         Works out what the pipeline does to each example and to each batch.

The parts of the chain, in the order in which a record meets them:

    rows.py         `Row`, which travels beside each example: its record, seed and status.
    order.py        Which record is in which row. It builds on selection.py (the shard), layouts.py,
                    blocks.py and slots.py (one epoch), and samplers.py and batch_samplers.py.
    reading.py      Reads a chunk of records at a time, several chunks ahead.
    guards.py       Finds the record on which a user's code has raised.
    partners.py     Brings examples together for an op such as mosaic.
    rendering.py    Renders the images that were left as descriptions, straight into their batch.
    batching.py     Collates examples into batches.
    errors.py       Raises for a failed example, or logs it.
    skipping.py     Removes or replaces it, under on_error="skip".
    class_names.py  Finds the names of the labels that come out.
    supervised.py   Turns a dict into Keras's (input, target, weight).

Above `load` is epochs.py, which gives its batches an epoch at a time, for `tfext.torch`.
"""
