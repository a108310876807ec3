"""Helpers that know nothing of ops or sources.

arguments.py        Checks of a function's arguments, with messages that name them.
argument_types.py   The same checks as annotations, for the fields of an op.
datasets.py         Control flow that tf.data lacks, such as finding the row that raises.
tf_internals/       All use of TensorFlow's private APIs.
python_calls.py     Calls from a graph into Python, and their end when the process exits.
numpy_values.py     Tensors as the values that a user's Python function gets.
forking.py          The error for a forked process, in which TensorFlow would hang.
progress.py         The progress bar of long tasks, which shows on a terminal only.
cache.py            Values and copies that are kept on the local disk.
archives.py         The members of zip and tar files.
json_files.py       The JSON files in which models keep their settings.
image_files.py      Images that are opened in Python, with Pillow.
"""
