"""The task of training a model to give a text one label or several."""

from dataclasses import dataclass

from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Setup
from spotfit.specs.data_specs import TextFiles
from spotfit.specs.host_costs import ClassifierHostCosts
from spotfit.specs.setting_scopes import Scope
from spotfit.specs.text_shape import TextShape
from spotfit.specs.text_tasks import TextTask, TransformersModels


@dataclass(frozen=True)
class ClassifierShape(TextShape):
    """A text model under a small head, which is trained whatever the method."""

    def added_parameters(self, setup: Setup) -> float:
        return self.width**2 + super().added_parameters(setup)

    def active_parameters(self) -> float:
        return super().active_parameters() - self.embedding_parameters  # they are only looked up


class Classifiers(TransformersModels):
    """transformers' models that can take a classification head."""

    advice = "`task: text-classification` trains models such as distilbert/distilbert-base-uncased."
    use = "classifier"
    tiny_type = "bert"


class TextClassification(TextTask):
    """`task: text-classification`."""

    data = TextFiles("train.data.texts.text_kinds:LabelledTexts")
    models = Classifiers()
    trainer = "train.language.classifier:ClassifierTask"
    fetcher = "train.language.model_folder:fetch_classifier"
    tokenizer = "train.language.encoders:inspection_label_encoder"
    scopes = (Scope.LOOP, Scope.TEXT, Scope.CLASSIFIERS)
    methods = ("full", "lora", "head")
    validation_samples = 20_000
    previews_show_progress = False  # each is a whole table of scores
    host_costs = ClassifierHostCosts()
    shape_class = ClassifierShape
    tiny_shape = TextShape(
        120_640, 2, 64, 128, 49_400, key_width=64, vocabulary=258, inner_copies=2, is_gated=False, has_dropout=True
    )

    def caches_frozen_outputs(self, recipe: Recipe) -> bool:
        return recipe.train.method == "head"
