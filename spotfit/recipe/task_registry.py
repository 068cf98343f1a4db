"""Every value of the recipe's `task` key, with the class that describes it. A new task adds one line here."""

# Each is a `spotfit.specs.task_spec.TaskSpec`. They are named and not imported, because they import the recipe.
TASKS = {
    "text-to-image": "spotfit.specs.text_to_image:TextToImage",
    "sd3": "spotfit.specs.text_to_image:TextToImage",
    "causal-lm": "spotfit.specs.causal_lm:CausalLm",
    "preference": "spotfit.specs.preference:Preferences",
    "text-classification": "spotfit.specs.text_classification:TextClassification",
    "script": "spotfit.specs.user_script:UserScript",
}
DEFAULT_TASK = "text-to-image"


def same_task(name: str, other: str) -> bool:
    """Whether two values of `task` mean one task. It may have an older name too."""
    return TASKS[name] == TASKS[other]
