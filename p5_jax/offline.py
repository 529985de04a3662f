"""Keeps TensorFlow off the GPUs, and from probing cloud hosts until a gs:// path needs a VM's credentials."""

import contextlib
import os
from types import ModuleType

_NO_CHECK = "NO_GCE_CHECK"
_USERS_CHOICE = os.environ.get(_NO_CHECK)


def quiet_tensorflow() -> None:
    """Call before importing TensorFlow. A variable that the user has set wins."""
    os.environ.setdefault(_NO_CHECK, "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def hide_gpus(tensorflow: ModuleType) -> None:
    """At its first operation TensorFlow would take the memory of every GPU, which JAX needs."""
    with contextlib.suppress(RuntimeError):  # the caller's own TensorFlow has started, and keeps its devices
        tensorflow.config.set_visible_devices([], "GPU")


def allow_cloud_credentials() -> None:
    """Google's libraries read the same variable, and would not find a VM's service account."""
    os.environ[_NO_CHECK] = _USERS_CHOICE or "false"
