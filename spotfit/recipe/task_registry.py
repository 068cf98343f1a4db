"""Every value of the recipe's `task` key, with the class that describes it. A new task adds one line here."""

# Each is a `spotfit.specs.task_spec.TaskSpec`. They are named and not imported, because they import the recipe.
TASKS = {
    "sd3": "spotfit.specs.text_to_image:TextToImage",
    "causal-lm": "spotfit.specs.causal_lm:CausalLm",
    "text-classification": "spotfit.specs.text_classification:TextClassification",
    "script": "spotfit.specs.user_script:UserScript",
}
DEFAULT_TASK = "sd3"
