"""Fine-tunes a pretrained classifier with Trainer, and reports its accuracy on held-out images.

python examples/finetune_trainer.py FOLDER [--model=microsoft/resnet-18] [--epochs=4]

FOLDER has a subfolder of images for each class. It needs transformers and accelerate, and also
runs under torchrun.
"""

from collections.abc import Sequence

import transformers
from absl import app, flags

import tfext.torch

_MODEL = flags.DEFINE_string("model", "microsoft/resnet-18", "A hub name, or a model's folder.")
_EPOCHS = flags.DEFINE_integer("epochs", 4, "How often to go through the training images.")
_BATCH_SIZE = flags.DEFINE_integer("batch_size", 16, "The images of each process in one step.")
_LEARNING_RATE = flags.DEFINE_float("learning_rate", 5e-4, "Its peak. A ViT needs about 5e-5.")
_OUTPUT_DIR = flags.DEFINE_string("output_dir", "finetuned", "Where the model is saved.")


def compute_accuracy(results: transformers.EvalPrediction) -> dict[str, float]:
    return {"accuracy": (results.predictions.argmax(1) == results.label_ids).mean()}


def main(argv: Sequence[str]) -> None:
    if len(argv) != 2:
        raise app.UsageError("Give one folder of images.")
    photos, held_out = tfext.Folder(argv[1]).train_test_split(0.2)
    train = tfext.torch.DataLoader(
        photos,
        preprocess=tfext.pretrained(_MODEL.value, train=True),
        shuffle=True,
        batch_size=_BATCH_SIZE.value,
    )
    test = tfext.torch.DataLoader(
        held_out, preprocess=tfext.pretrained(_MODEL.value), batch_size=_BATCH_SIZE.value
    )

    transformers.set_seed(0)  # For the new head.
    model = transformers.AutoModelForImageClassification.from_pretrained(
        _MODEL.value,
        num_labels=len(train.class_names),
        id2label=dict(enumerate(train.class_names)),
        label2id={name: label for label, name in enumerate(train.class_names)},
        ignore_mismatched_sizes=True,
    )
    args = transformers.TrainingArguments(
        _OUTPUT_DIR.value,
        num_train_epochs=_EPOCHS.value,
        learning_rate=_LEARNING_RATE.value,
        warmup_steps=len(train) // 2,
        logging_strategy="epoch",
        save_strategy="no",
    )
    trainer = tfext.transformers.Trainer(
        model, args, train_dataset=train, compute_metrics=compute_accuracy
    )
    trainer.train()
    trainer.save_model()

    accuracy = trainer.evaluate(test)["eval_accuracy"]
    if trainer.is_world_process_zero():
        print(f"Accuracy on {len(held_out)} held-out images: {accuracy:.1%}")


if __name__ == "__main__":
    app.run(main)
