"""Reads a recipe from a name, a YAML file or a mapping, applies overrides, and builds its environments."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from .conversion import parse_number
from .environment import Environment
from .errors import UsageError, excerpt, suggest
from .files import open_text
from .options import with_text
from .registry import registry
from .settings import Recipe
from .sources import resolve

MAX_RECIPE_VALUES = 100_000

_SHORTHANDS = {
    "data": "env.data",
    "reward": "env.reward",
    "timeout": "env.timeout",
    "samples": "eval.samples",
    "limit": "eval.limit",
    "split": "eval.split",
}


def load_recipe(source: Any, overrides: Mapping[str, Any] | None = None, **keys: Any) -> Recipe:
    """`source` is an environment, its name, ENV/RECIPE, a YAML file or a mapping. Overrides have dotted keys."""
    recipe = _copied(_read(source), [MAX_RECIPE_VALUES])
    recipe["methods"] = _methods(recipe.get("methods"))
    given = {_SHORTHANDS.get(key, key): value for key, value in keys.items() if value is not None}
    for key, value in [*given.items(), *(overrides or {}).items()]:
        value = value if hasattr(value, "as_typed") else _copied(value, [MAX_RECIPE_VALUES])
        if key == "methods":
            recipe["methods"] = {name: recipe["methods"].get(name, {}) | own for name, own in _methods(value).items()}
        else:
            _assign(recipe, key.split("."), value, key)
    if recipe.get("lora") in (True, False):
        recipe["lora"] = {} if recipe["lora"] else None
    for key in recipe.keys() - Recipe.model_fields.keys():
        if any(key in _class_of(spec).model_fields for spec in _specs(recipe.get("env"))):
            raise UsageError(f"there is no option {key!r}; did you mean 'env.{key}'?")
    return Recipe.from_options(recipe)


def parse_override(text: str) -> tuple[str, Any]:
    """KEY=VALUE. Text stays text, for the option's own type to convert, unless it is a list, a mapping or null."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"--set {text} has no value; write --set KEY=VALUE")
    untyped = key == "lora" or key.startswith("verl.") or ".chat_template." in key
    if untyped or value == "null" or value.startswith(("[", "{", '"')):
        with suppress(UsageError):
            parsed = _copied(_parse_yaml(value, key), [MAX_RECIPE_VALUES])
            return key, with_text(parsed, value) if isinstance(parsed, list | dict) else parsed
    return key, value


def build_environments(recipe: Recipe) -> list[tuple[Environment, float]]:
    """Each environment with its weight in the mix."""
    built: dict[str, tuple[Environment, float]] = {}
    for spec in _specs(recipe.env):
        options = {key: value for key, value in spec.items() if key not in ("name", "label", "weight")}
        kind, given = _class_of(spec), spec["name"]
        name = given.rpartition(":")[2] if isinstance(given, str) else kind.__name__.lower()
        if isinstance(given, Environment):
            options = {key: getattr(given, key) for key in given.model_fields_set} | options
        env = kind.from_options(options, f"environment {name}")
        env._name = str(spec.get("label") or (f"{name}-{len(built) + 1}" if name in built else name))
        try:
            weight = float(parse_number(str(spec.get("weight", 1))))
        except ValueError as error:
            raise UsageError(f"the weight of {name} must be a number: {error}") from None
        if weight < 0 or env.name in built:
            raise UsageError(f"give {env.name} a label of its own, and a weight of 0 or more")
        built[env.name] = env, weight
    if not built:
        raise UsageError("the recipe names no environment; add `env: NAME`")
    return list(built.values())


def packaged_recipes(environment: str) -> dict[str, Any]:
    """The YAML files in the `recipes` folder of the package that has this environment."""
    folder = files(registry().find("environments", environment).package) / "recipes"
    found = sorted(folder.iterdir(), key=lambda file: file.name) if folder.is_dir() else []
    return {f"{environment}/{file.name.removesuffix('.yaml')}": file for file in found if file.name.endswith(".yaml")}


def _read(source: Any) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    if not isinstance(source, str | Path):
        return {"env": source}
    name = str(source)
    if not name.lower().endswith((".yaml", ".yml")):
        if "/" not in name or ".py" in name:
            return {"env": name}
        recipes = packaged_recipes(name.partition("/")[0])
        if name not in recipes:
            raise UsageError(f"there is no recipe {name!r}; {suggest(name, recipes)}")
        name = str(recipes[name])
    with open_text(name) as file:
        recipe = _parse_yaml(file.read(), name)
    if not isinstance(recipe, dict):
        raise UsageError(f"{name} is not a recipe; write keys and values, such as `env: dataset`")
    return recipe


def _parse_yaml(text: str, where: str) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            keys = [key.value for key, _ in node.value]
            if repeated := next((key for key in keys if keys.count(key) > 1), None):
                raise UsageError(f"{where} sets {repeated!r} twice; keep one")
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def _copied(value: Any, budget: list[int], depth: int = 0) -> Any:
    """A copy of the lists and mappings only. The limits refuse YAML aliases that loop or multiply."""
    budget[0] -= 1
    if budget[0] < 0 or depth > 50:
        raise UsageError(f"the recipe has more than {MAX_RECIPE_VALUES:,} values or 50 levels; move data to a file")
    if isinstance(value, Mapping):
        return {key: _copied(item, budget, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copied(item, budget, depth + 1) for item in value]
    return str(value) if isinstance(value, Path) else value


def _methods(given: Any) -> dict[str, Any]:
    methods: dict[str, Any] = {}
    for item in given if isinstance(given, list) else [given or {}]:
        if isinstance(item, str | type):
            item = {item: {}}
        if not isinstance(item, dict) or not all(isinstance(options or {}, dict) for options in item.values()):
            raise UsageError(f"methods is {excerpt(given)}; write a list of names, or `NAME: {{OPTION: VALUE}}`")
        methods |= {name: options or {} for name, options in item.items()}
    return methods


def _assign(node: Any, path: list[str], value: Any, key: str) -> Any:
    """Returns the node with the value set. A bare name becomes a mapping; a list's item goes by name or index."""
    if not path:
        return value
    if isinstance(node, list):
        items = [_spec(item) for item in node]
        chosen = [n for n, item in enumerate(items) if path[0] in (str(n), item.get("label") or item.get("name"))]
        if len(chosen) > 1 or (not chosen and len(node) > 1 and path[0] != "timeout"):
            head = key.removesuffix(".".join(path))
            raise UsageError(f"{key} could mean several; say which, as in --set {head}0.{path[-1]}=...")
        for index in chosen or range(len(node)):
            node[index] = _assign(node[index], path[1:] if chosen else path, value, key)
        return node
    node = {} if node is None or isinstance(node, bool) else _spec(node)
    node[path[0]] = _assign(node.get(path[0]), path[1:], value, key)
    return node


def _spec(item: Any) -> dict[str, Any]:
    return item if isinstance(item, dict) else {"name": item}


def _specs(env: Any) -> list[dict[str, Any]]:
    return [] if env is None else [_spec(item) for item in (env if isinstance(env, list) else [env])]


def _class_of(spec: dict[str, Any]) -> type[Environment]:
    given = spec.get("name")
    kind = resolve("environments", given) if isinstance(given, str) else given
    kind = type(kind) if isinstance(kind, Environment) else kind
    if not (isinstance(kind, type) and issubclass(kind, Environment)):
        raise UsageError(f"{excerpt(given)} is not an environment; give a `name`, or a subclass of rlhub.Environment")
    return kind
