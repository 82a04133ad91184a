"""Importing this module gives Hugging Face Transformers `attn_implementation="flashmod"`."""

import transformers

if [int(each) for each in transformers.__version__.split(".")[:2]] < [5, 4]:
    raise ImportError(
        f"flashmod.transformers needs Transformers 5.4 or later, and {transformers.__version__} "
        "is installed: pip install --upgrade transformers"
    )

from ._register import register

register()
