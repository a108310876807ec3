"""Builds a pretrained model's preprocessing pipeline from its config files.

None of timm, transformers and OpenCLIP is imported. A setting that tfext does not know is an error,
since ignoring it could silently give the model other pixels than it was trained on.

    configs.py        `pretrained`: finds out which kind of config a model has
    files.py          finds and reads a model's files, in a folder or on the hub
    preprocessing.py  what a config is translated into, and how `train` and `augment` change it
    timm.py           translates timm's settings into ops
    open_clip.py      translates OpenCLIP's settings into ops
    transformers.py   chooses the Hugging Face image processor that a config describes
    processor.py      the base class of those processors, which translates settings into ops
    classifiers.py    the processors that give one image of a fixed size
    patches.py        the processors that give patches or tiles
    detectors.py      the processors of object detectors
    segmenters.py     the processors of segmentation models
    labels.py         the ops that `labels=True` adds for those two
    common.py         what the translations share
"""
