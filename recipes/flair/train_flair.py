"""Fine-tunes a Flair classifier an epoch at a time, so that an eviction costs at most one."""

import argparse
import json
import os
from pathlib import Path

import flair
from flair.datasets import ClassificationCorpus
from flair.embeddings import TransformerDocumentEmbeddings
from flair.models import TextClassifier
from flair.trainers import ModelTrainer

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--lr", type=float, default=5e-5)
options = parser.parse_args()

output, scratch = Path(os.environ["SPOTFIT_OUTPUT"]), Path(os.environ["SPOTFIT_SCRATCH"], "flair")
flair.set_seed(0)
corpus = ClassificationCorpus(os.environ["SPOTFIT_DATA"], label_type="class", memory_mode="full")

if saved := sorted(output.glob("epoch-*.pt")):
    classifier, done = TextClassifier.load(saved[-1]), int(saved[-1].stem.removeprefix("epoch-"))
else:
    embeddings = TransformerDocumentEmbeddings(os.environ["SPOTFIT_MODEL"], fine_tune=True)
    labels = corpus.make_label_dictionary("class")
    classifier, done = TextClassifier(embeddings, label_type="class", label_dictionary=labels), 0

for epoch in range(done + 1, options.epochs + 1):
    flair.set_seed(epoch)
    result = ModelTrainer(classifier, corpus).fine_tune(
        scratch, max_epochs=1, learning_rate=options.lr / epoch, mini_batch_size=options.batch_size
    )
    with open(os.environ["SPOTFIT_METRICS"], "a") as metrics:
        print(json.dumps({"step": epoch, "f1": result["test_score"]}), file=metrics)
    # A name that starts with a dot is never saved, so the bucket sees the whole file or none of it.
    classifier.save(output / ".new.pt")
    (output / ".new.pt").replace(output / f"epoch-{epoch:03}.pt")
    (output / f"epoch-{epoch - 1:03}.pt").unlink(missing_ok=True)
