"""The ops that a spec can name."""

from typing import TypeVar

from tfext.engine.op import Op, spec_name

OpClass = TypeVar("OpClass", bound=type[Op])

BUILT_IN: dict[str, type[Op]] = {}
REGISTERED: dict[str, type[Op]] = {}  # The user's ops, which shadow built-in ones.


def register(op_class: OpClass) -> OpClass:
    """Lets specs name an op of your own: the class `MyOp` becomes `my_op`.

    Use it as a class decorator. A registered op shadows a built-in op of the same name.

    Args:
      op_class: A subclass of `tfext.ops.Op`.

    Example:
      >>> import dataclasses
      >>> import tfext
      >>> @tfext.ops.register
      ... @dataclasses.dataclass(frozen=True)
      ... class Increment(tfext.ops.Op):
      ...     key: tfext.ops.InKey
      ...     outkey: tfext.ops.OutKey
      ...     def apply(self, example, context):
      ...         return {**example, self.outkey: self.read(example, self.key) + 1}
      >>> int(tfext.pipeline("increment('label', 'next')")({"label": 4})["next"])
      5
    """
    if not (isinstance(op_class, type) and issubclass(op_class, Op)):
        raise TypeError(f"Only a subclass of tfext.ops.Op can be registered, not {op_class!r}.")
    name = spec_name(op_class)
    earlier = REGISTERED.get(name, op_class)
    # The same module may define it again, as a notebook cell does when it is rerun.
    if earlier.__module__ != op_class.__module__:
        raise ValueError(f'The op name "{name}" is taken, by a class in {earlier.__module__}.')
    REGISTERED[name] = op_class
    return op_class


def built_in(op_class: OpClass) -> OpClass:
    """Registers one of tfext's own ops, and sets its `never_throws`, which they all must keep."""
    op_class.never_throws = True
    BUILT_IN[spec_name(op_class)] = op_class
    return op_class
