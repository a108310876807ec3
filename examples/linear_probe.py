"""Trains a linear head on a pretrained backbone's features, on Flowers102. It needs timm.

python examples/linear_probe.py [--model=timm/resnet18.a1_in1k] [--manual_dir=FOLDER]
"""

from collections.abc import Sequence

import timm
import torch
from absl import app, flags

import tfext

_MODEL = flags.DEFINE_string("model", "timm/resnet18.a1_in1k", "A timm model's hub name.")
_DATA_DIR = flags.DEFINE_string("data_dir", None, "Where TFDS keeps datasets.")
_MANUAL_DIR = flags.DEFINE_string("manual_dir", None, "The Flowers102 files, to save the download.")


def main(_: Sequence[str]) -> None:
    backbone = timm.create_model(f"hf-hub:{_MODEL.value}", pretrained=True, num_classes=0).eval()
    splits = tfext.load(
        "flowers102",
        data_dir=_DATA_DIR.value,
        manual_dir=_MANUAL_DIR.value,
        preprocess=tfext.pretrained(_MODEL.value),
        batch_size=32,
        as_supervised=("pixel_values", "label"),
    )

    @torch.no_grad()
    def extract_features(split: str) -> tuple[torch.Tensor, torch.Tensor]:
        features, labels = [], []
        for batch_pixels, batch_labels in splits[split]:
            # DLPack hands the tensors to PyTorch without copying them.
            features.append(backbone(torch.from_dlpack(batch_pixels)))
            labels.append(torch.from_dlpack(batch_labels))
        return torch.nn.functional.normalize(torch.cat(features)), torch.cat(labels).long()

    features, labels = extract_features("train")
    head = torch.nn.Linear(features.shape[1], 102)
    optimizer = torch.optim.AdamW(head.parameters(), lr=0.05, weight_decay=0.01)
    for _step in range(500):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(features), labels).backward()
        optimizer.step()

    for split in ("validation", "test"):
        features, labels = extract_features(split)
        accuracy = (head(features).argmax(1) == labels).float().mean()
        print(f"{split}: {accuracy:.1%}")


if __name__ == "__main__":
    app.run(main)
