"""Keeps TensorFlow, TFDS and SeqIO from probing cloud hosts."""

import os


def quiet_tensorflow() -> None:
    """Call before importing TensorFlow. A variable that the user has set wins."""
    os.environ.setdefault("NO_GCE_CHECK", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
