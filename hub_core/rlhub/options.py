"""The base of everything that a recipe configures, with errors that name the key and the cure."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from textwrap import dedent
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo, field_validator

from .errors import UsageError, excerpt, suggest

Words = Annotated[
    list[str], BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)
]
"""A list that may also be written `a,b`."""


def with_text(parsed: list[Any] | dict[Any, Any], text: str) -> Any:
    """A list or mapping that remembers how it was typed: to an option that wants text, `[0-9]` is no list."""
    return type("Typed", (type(parsed),), {"as_typed": text})(parsed)


class Options(BaseModel):
    """Annotated attributes are options, and the string below each is its help."""

    model_config = ConfigDict(
        extra="forbid",
        defer_build=True,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        # Pydantic keeps the locals around a class statement, and they would all travel to the workers with it.
        cls.__pydantic_parent_namespace__ = None

    @field_validator("*", mode="before")
    @classmethod
    def _text_as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        wants_text = cls.model_fields[str(info.field_name)].annotation in (str, str | None)
        return getattr(value, "as_typed", value) if wants_text else value

    @classmethod
    def from_options(cls, options: Mapping[str, Any], where: str = "") -> Self:
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                keys = list(_keys(cls))
                nested = [known for known in keys if known.endswith(f".{key}")]
                cure = f"did you mean {' or '.join(map(repr, nested))}?" if nested else suggest(key, keys)
                message = f"there is no option {key!r}; {cure}"
            elif problem["type"] == "missing":
                message = f"the option {key!r} is required; add it to the recipe or use --set"
            else:
                reason = problem["msg"].removeprefix("Value error, ")
                message = f"{key} is {excerpt(problem['input'])}: {reason}" if key else reason
            raise UsageError(f"{where}: {message}" if where else message) from None


def help_texts(model: type[Options]) -> dict[str, str]:
    """Read only on request: pydantic would parse each class's file whenever it is imported, in every worker too."""
    texts = {}
    for kind in reversed(model.__mro__[: model.__mro__.index(Options)]):
        with suppress(OSError, TypeError):  # its source is not at hand
            for above, below in pairwise(ast.parse(dedent(inspect.getsource(kind))).body[0].body):  # type: ignore[attr-defined]
                if isinstance(above, ast.AnnAssign) and (text := ast.get_docstring(ast.Module([below], []))):
                    texts[ast.unparse(above.target)] = text
    return texts | {name: field.description for name, field in model.model_fields.items() if field.description}


def _keys(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Options):
                yield from (f"{name}.{key}" for key in _keys(kind))
