"""The loops over bytes and pixels: reading, parsing, decoding, resizing, warping and colouring.

Done with one TensorFlow op for each step, preprocessing spends most of its time on writing
intermediate images. So the layers above only describe their work, and a kernel here does many
steps in one pass. Policy stays above: nothing here draws a seed or knows what a field means.

A kernel has three parts. `native/` has the C, which registers a `Tfext*` op. `stock/` has the
same operation in stock TensorFlow ops, which is the fallback and the tests' oracle. A module in
this folder chooses between the two by its argument `native`, and sets the static shapes.

The descriptions:

    view.py            crops, flips, a resize, padding and a warp, composed into one `View`
    boxes.py           what a view leaves of boxes and points
    quadrilaterals.py  clips boxes that a view has rotated
    exif.py            what an EXIF orientation does to the axes
    instructions.py    programs of colour steps
    normalization.py   the final change of pixel values to float32
    decoding.py        the options and results of decoders

The kernels, in the order in which an example meets them:

    reader.py          reads ranges of files
    features.py        parses `tf.train.Example`s, which transcoding.py makes of JSON and .npy files
    codecs.py          decodes the part of an image file that a view shows
    canvas.py          pastes several images into one
    render.py, warp.py make the pixels of a view
    augment.py         runs a program of colour steps
    paint.py           paints panoptic targets
    finish.py          normalizes, erases and mixes a batch
    channels.py, layout.py   lay values out for a model
    batch.py           does all from decoding to the layout at once, straight into a batch

library.py loads the compiled code. It connects ranges.py, pillow.py and transcoding.py, which the
C calls back, and sets up the JPEG decoder's cache through jpeg_cache.py.

SavedModels store the `Tfext*` ops' names, the names of their inputs, outputs and attributes, and
the layout of their packed arguments. None of these may change.
"""
