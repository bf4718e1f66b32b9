"""Hash-consing, so that equal expressions are one object and comparing them costs nothing."""

from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

T = TypeVar("T")

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class Interned(type):
    """Constructing such a class twice from equal positional arguments gives the same instance."""

    def __call__(cls: type[T], *arguments: Any) -> T:
        key = (cls, *arguments)
        instance = _instances.get(key)
        if instance is None:
            instance = _instances[key] = type.__call__(cls, *arguments)
        return cast(T, instance)
