"""Lets compiled functions pass a named tuple of arrays by its address.

Numba passes a tuple by value: as seven or more arguments for each array in it. The forecaster's functions hand each
other about a hundred arrays, and those arguments would take two fifths of the time to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_getattr_generic, models, register_model

from tsindex import jit

T = TypeVar("T")


class Reference(types.Type):
    """The address of a named tuple. It has the tuple's attributes, and one that is a named tuple is a reference too."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference to {target}")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return f"{self.target.instance_class.__name__}Reference", ()


def _model(manager: Any, kind: Reference) -> Any:
    return cast(Any, models).PrimitiveModel(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


def _attribute_type(kind: Reference, name: str) -> Any:
    field = kind.target[kind.target.fields.index(name)]
    return Reference(field) if isinstance(field, types.BaseNamedTuple) else field


def _get_attribute(_: Any, builder: Any, kind: Reference, address: Any, name: str) -> Any:
    number = ir.IntType(32)
    field = builder.gep(address, [number(0), number(kind.target.fields.index(name))], inbounds=True)
    return field if isinstance(_attribute_type(kind, name), Reference) else builder.load(field)


cast(Any, register_model)(Reference)(_model)
jit.type_attributes(Reference, _attribute_type)
cast(Any, lower_getattr_generic)(Reference)(_get_attribute)


def _typed_reference(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.alloca(arguments[0].type)
        builder.store(arguments[0], address)
        return address

    return Reference(value)(value), emit


# The tuple is copied to the stack of the function that calls this, which must therefore not return the reference.
by_reference = cast(Callable[[T], T], intrinsic(_typed_reference))
