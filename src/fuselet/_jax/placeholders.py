"""Names that exist only so that a library can be imported. Using one raises."""

from __future__ import annotations

from typing import Any, NoReturn

from fuselet._core.source import located


def refuse(name: str, advice: str) -> NoReturn:
    raise NotImplementedError(located(f"fuselet does not support {name}. {advice}"))


def placeholders(advice: str, names: str) -> dict[str, Any]:
    """A class for each name. It may be a base or an annotation, but it has no instances."""

    def make(name: str) -> type:
        def __new__(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
            refuse(name, advice)

        return type(name, (), {"__new__": __new__, "__class_getitem__": classmethod(_itself)})

    return {name: make(name) for name in names.split()}


def _itself(cls: type, item: object) -> type:
    return cls


def nothing(*args: Any, **kwargs: Any) -> None:
    """For hooks that affect no result, such as those of JAX's telemetry."""


def unchanged(value: Any, *args: Any, **kwargs: Any) -> Any:
    return value
