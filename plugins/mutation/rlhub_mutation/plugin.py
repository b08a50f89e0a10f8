from rlhub import Lazy, hookimpl


@hookimpl
def rlhub_environments() -> dict[str, Lazy]:
    return {
        "mutation": Lazy("rlhub_mutation.environment:Mutation", "Write few tests that catch many bugs in a function."),
        "code": Lazy("rlhub_mutation.solving:Code", "Write a Python function; hidden tests judge it."),
    }


@hookimpl
def rlhub_rewards() -> dict[str, Lazy]:
    return {
        "mutant-kills": Lazy("rlhub_mutation.reward:MutantKills", "New kills, less a growing cost for idle checks."),
        "hidden-tests": Lazy("rlhub_mutation.solving:HiddenTests", "1 if the code passes every hidden test."),
    }


@hookimpl
def rlhub_commands() -> dict[str, Lazy]:
    return {"rerank": Lazy("rlhub_mutation.reranking:command", "Choose among solutions with generated tests.")}
