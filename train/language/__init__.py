"""Language models and text classifiers, from transformers."""
