import pytest

from helpers import write
from rlhub import UsageError
from rlhub.recipes import build_environments, load_recipe, parse_override

MIX = """
env:
  - {name: dataset, data: a.csv, weight: 3}
  - {name: dataset, label: words, data: b.csv}
methods: [grpo]
optimizer: {lr: 1e-6}
"""


def with_settings(source, *settings, **keys):
    return load_recipe(source, dict(map(parse_override, settings)), **keys)


def test_settings_reach_any_key_and_text_stays_text():
    settings = ["env.words.system=Answer: 007 # briefly", "env.0.weight=2", "methods.grpo.kl=0.1", "lora.rank=4"]
    settings += ["sampling.chat_template.enable_thinking=False", "sampling.stop=</answer>"]
    recipe = with_settings(write("mix.yaml", MIX), *settings, steps=3, timeout=5)
    assert (recipe.steps, recipe.optimizer.lr, recipe.lora.rank) == (3, 1e-6, 4)
    assert (recipe.sampling.chat_template, recipe.sampling.stop) == ({"enable_thinking": False}, ["</answer>"])
    built = [(env.name, weight, env.system, env.timeout) for env, weight in build_environments(recipe)]
    assert built == [("dataset", 2, "", 5), ("words", 1, "Answer: 007 # briefly", 5)]


@pytest.mark.parametrize("pattern", ["[a-z]+", "[0-9]", "{2}", "true", "007"])
def test_a_text_option_gets_the_text_as_typed(pattern):
    [(env, _)] = build_environments(with_settings("dataset", f"env.system={pattern}"))
    assert env.system == pattern


def test_a_setting_must_say_which_of_several_environments():
    with pytest.raises(UsageError, match="env.0.data"):
        load_recipe(write("mix.yaml", MIX), data="c.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: dataset\nsteps: 1\nsteps: 2", "sets 'steps' twice"),
        ("env: dataset\nsampling: {max_token: 3}", "did you mean 'sampling.max_tokens'"),
        ("env: dataset\nsteps: many", "steps is 'many'"),
        ("env: [", "not valid YAML"),
        ("env: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("env: &loop [*loop]", "50 levels"),
        ("just words", "not a recipe"),
    ],
)
def test_a_bad_recipe_names_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        load_recipe(write("recipe.yaml", text))
