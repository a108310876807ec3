"""The kernels in stock TensorFlow ops.

They run when a pipeline has `native=False` or the C was not built, and need no custom op. The tests
also use them as the oracle of the C, so each follows the C's arithmetic and rounding.

A module here has the name of the module in the parent package that calls it. Three are helpers:
headers.py reads image headers for codecs.py, taps.py has the resize filters of render.py, and
random_choice.py draws the steps that augment.py runs.
"""
