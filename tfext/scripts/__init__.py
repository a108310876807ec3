"""The command-line tools. Each runs as `tfext NAME` and as `python -m tfext.scripts.NAME`.

main.py is the `tfext` command, and lists the others. Each of those is one file, which defines a
`COMMAND`, its flags and its `main`, and whose docstring is its --help text, with an example after
a line "Example:". support/ has the code that they share.

A script imports TensorFlow, and so most of tfext, only inside its functions. That lets --help and
a mistyped flag answer at once.
"""
