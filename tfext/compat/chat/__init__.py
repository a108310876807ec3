"""`tfext.chat`: from chats with images to the inputs and labels of a Hugging Face model.

The ids must equal those of the model's own processor, and yet the labels must know where each
answer lies, and no text in a row may pass for one of the model's control tokens. The model's
template hides both facts, since it returns one plain string. So markers are put into the rows' text
before it is rendered, and looked for afterwards. They are lone surrogates, which no valid text has.

A chat takes this way, in Python, once for each example:

    ops/turns.py   parses the row's turns
    answers.py     marks the answers, and cuts the rendered text into prompts and answers
    template.py    finds the model's template, and renders it
    sandbox.py     the Jinja environment for that, with limits on a template's work and output
    tokenizer.py   tokenizes the pieces, and keeps control tokens in a row's text from being matched
    families.py    what stands for an image in each family of models, and how many tokens it takes
    model.py       opens a model's files, and joins all of the above

The images never enter Python. They go through the ops of `tfext.pretrained`.

    steps.py         the ops before and after those, and the padding of a batch
    image_tokens.py  each image's number of tokens, from its stored size
    lengths.py       each record's number of tokens, without decoding
    pipeline.py      `chat`, which lines the ops up

Neither transformers nor PyTorch is imported, and no code from a model's repository is run.
"""
