"""Builds a pretrained model's preprocessing pipeline from its config files.

Neither timm nor transformers is imported. A setting that tfext does not know is an error, since
ignoring it could silently give the model other pixels than it was trained on.

    configs.py        `pretrained`: finds and reads the config, in a folder or on the hub
    timm.py           translates timm's settings into ops
    transformers.py   translates the settings of Hugging Face's image processors into ops
    common.py         what those two share
"""
