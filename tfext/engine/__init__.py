"""The machinery under the ops: what an op is, and how a list of them becomes a TensorFlow graph.

All of this runs while a graph is traced, or eagerly. Only a `numpy_step` runs in Python for each
example.

Two problems shape it. Running ops one at a time would copy every image once for each op. So
neighbouring ops only *describe* their work, and one kernel then does all of it. And a graph has no
try and catch, so an op *reports* a bad example, and the report travels beside the example.

Read the files in this order:

    fields.py       An example is a dict of fields. Keys such as "objects/bbox" reach into it.
    checks.py       Collects what is wrong with an example, as tensors.
    roles.py        A field's role (image, mask) says how it follows a crop, resize or flip.
    objects.py      The roles of boxes and keypoints.
    state.py        `FieldInfo`: all that is known about one field while tracing.
    context.py      What an op is handed: the checks, that state, and the random seed.
    op.py           `Op`, and the bases for ops on batches and ops made of other ops.
    field_op.py     Ops that `key=` can restrict to one field.
    passes.py       Fuses neighbouring ops into one pass over a `lazy_image.LazyImage`.
    steps.py        What a list of steps reads and writes, and which can wait for the batch.
    running.py      Runs a list of steps.
    pipeline.py     `tfext.pipeline`, which makes a function of such a list.

The others are each needed for one thing:

    registry.py, spec.py, op_names.py       From the text "resize(224)" to an op.
    moving.py, alignment.py, sizes.py       Geometry: moves all fields, and lets none stay behind.
    colour.py, program.py, value_ranges.py  Colour ops, and the range of an image's values.
    deferring.py                            Under `load`, renders images only into their batch.
    joining.py                              Ops that make one example from several, as mosaic does.
    image_lists.py, list_loop.py            Runs the image ops on each image of a list.
    collation.py                            How each field of some examples becomes a batch.
    panoptic_ids.py                         The keys and default ids of panoptic maps.
    numpy_steps.py                          `numpy_step`, with numpy_results.py and stand_ins.py.
    tiling.py, restoring.py                 Tiles, and `tfext.to_original`.
    seeds.py, permutation.py                Random draws and shuffles as pure functions.
    tracebacks.py                           Hides library frames from a user's mistake.

A pipeline that is called outside `tfext.load`, as in `Dataset.map`, starts in calling.py:

    forms.py            From a tuple or an image to a dict, and back.
    standalone.py       The context of such a call: its seed, and the names in its errors.
    images.py           Which fields are images, and whether they could be a batch.
    batches.py, rows.py A batch, in which each row gets what it would get alone.
    batch_or_clip.py    Input that may be a batch or a clip.
    in_model.py         A pipeline as a part of a model, fit for export, XLA and Lite.
"""
