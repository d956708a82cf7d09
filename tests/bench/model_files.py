"""The models of whole_models.py, each with its inputs. A file is fetched or exported once, into a folder."""

import io
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import fresh_daemon  # noqa: F401 - Finds tests/end_to_end.
import numpy as np

Feeds = dict[str, Any]

MEDIAPIPE = "mediapipe==0.10.21"  # Later wheels have no models.
# Its fourteenth, face_landmark_with_attention, has operators that only MediaPipe can run.
MEDIAPIPE_IMAGES = {
    "hand_landmark_full": (224, 224),
    "hand_landmark_lite": (224, 224),
    "hand_recrop": (256, 256),
    "face_detection_full_range_sparse": (192, 192),
    "face_detection_short_range": (128, 128),
    "face_landmark": (192, 192),
    "iris_landmark": (64, 64),
    "palm_detection_full": (192, 192),
    "palm_detection_lite": (192, 192),
    "pose_detection": (224, 224),
    "pose_landmark_full": (256, 256),
    "selfie_segmentation": (256, 256),
    "selfie_segmentation_landscape": (144, 256),
}


@dataclass(frozen=True)
class Subject:
    """One of `write` and `module` gives the file."""

    feeds: Callable[[], list[Feeds]]  # The first is timed. If there are more, the second has another batch.
    write: Callable[[Path], None] | None = None
    module: Callable[[], Any] | None = None  # Of PyTorch's, which takes the inputs in their order.
    suffix: str = ".onnx"


def images(name: str, *shape: int, batches: tuple[int, ...] = (1, 3)) -> list[Feeds]:
    random = np.random.default_rng(0)
    return [{name: random.random((batch, *shape), np.float32)} for batch in batches]


def sentences(*extra_inputs: str) -> list[Feeds]:
    """The last row of each batch is padded."""
    random, found = np.random.default_rng(0), []
    for shape in ((1, 128), (3, 128), (1, 7), (2, 61)):
        mask = np.ones(shape, np.int64)
        mask[-1, shape[1] * 3 // 4 :] = 0
        feeds = {"input_ids": random.integers(1000, 30000, shape), "attention_mask": mask}
        found.append(feeds | {name: random.integers(0, 2, shape) for name in extra_inputs})
    return found


def calibrate(model: Any, images: Any) -> None:
    """A new batch norm does nothing in inference. Activations then die out, and any kernel would match."""
    import torch

    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
            torch.nn.init.uniform_(norm.bias, -0.5, 0.5)
            norm.momentum = 1
    with torch.no_grad():
        model.train()(images)


def from_torchvision(name: str, size: int, **options: Any) -> Subject:
    def module() -> Any:
        import torch
        from torchvision import models

        model = getattr(models, name)(**options)
        calibrate(model, torch.rand(4, 3, size, size))
        return model

    return Subject(partial(images, "image", 3, size, size), module=module)


def from_transformers(kind: str, repository: str | None = None, part: str = "") -> Any:
    """With random weights unless it has a repository."""
    import transformers

    model = getattr(transformers, kind)
    model = model.from_pretrained(repository) if repository else model(model.config_class())
    model.config.use_cache = False
    return model.get_submodule(part)


def write_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    path.write_bytes(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes())


def write_mediapipe(path: Path) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    with tempfile.TemporaryDirectory() as folder:  # pip keeps the wheel in its own cache.
        subprocess.run([*download, "--python-version=3.12", f"--dest={folder}", MEDIAPIPE], check=True)
        content = io.BytesIO(next(Path(folder).iterdir()).read_bytes())
    with zipfile.ZipFile(content) as wheel:
        path.write_bytes(
            wheel.read(next(name for name in wheel.namelist() if name.endswith(f"/{path.name}")))
        )


def from_mediapipe(name: str) -> Subject:
    input_name = "input" if name == "face_detection_short_range" else "input_1"
    feeds = partial(images, input_name, *MEDIAPIPE_IMAGES[name], 3, batches=(1,))
    return Subject(feeds, write_mediapipe, suffix=".tflite")


def write_two_down_two_up(path: Path) -> None:
    from tflite_files import two_down_two_up

    path.write_bytes(two_down_two_up()[0])


SUBJECTS = {
    "resnet50": from_torchvision("resnet50", 224),
    "mobilenet_v3": from_torchvision("mobilenet_v3_large", 224),
    "inception_v3": from_torchvision("inception_v3", 299, aux_logits=False, init_weights=False),
    "minilm": Subject(partial(sentences, "token_type_ids"), write_minilm),
    "gpt2": Subject(sentences, module=partial(from_transformers, "GPT2LMHeadModel", "openai-community/gpt2")),
    "random_bert": Subject(
        partial(sentences, "token_type_ids"), module=partial(from_transformers, "BertModel")
    ),
    "random_gpt2": Subject(sentences, module=partial(from_transformers, "GPT2LMHeadModel")),
    "vit": Subject(
        partial(images, "pixel_values", 3, 224, 224),
        module=partial(from_transformers, "ViTForImageClassification", "google/vit-base-patch16-224"),
    ),
    "whisper_encoder": Subject(
        partial(images, "input_features", 80, 3000),
        module=partial(from_transformers, "WhisperModel", "openai/whisper-tiny", "encoder"),
    ),
    "two_down_two_up": Subject(
        partial(images, "image", 64, 140, 108, batches=(1,)), write_two_down_two_up, suffix=".tflite"
    ),
    **{name: from_mediapipe(name) for name in MEDIAPIPE_IMAGES},
}


def torch_module(name: str) -> Any:
    """It has the same weights each time, takes its inputs in their order, and gives one tensor."""
    import torch

    subject = SUBJECTS[name]
    names = list(subject.feeds()[0])

    class OneResult(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            if not hasattr(self.model, "config"):
                return self.model(*inputs)
            return self.model(**dict(zip(names, inputs, strict=True)))[0]

    torch.manual_seed(0)
    return OneResult(subject.module()).eval().requires_grad_(False)


def export(name: str, path: Path) -> None:
    import torch

    feeds = SUBJECTS[name].feeds()[1]  # With a batch of 1, the exporter would fix it.
    axes = {0: "batch", 1: "sequence"} if "input_ids" in feeds else {0: "batch"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            torch_module(name),
            tuple(map(torch.from_numpy, feeds.values())),
            path,
            input_names=list(feeds),
            output_names=["result"],
            dynamic_shapes=((axes,) * len(feeds),),
            verbose=False,
        )


def model_file(folder: Path, name: str) -> Path:
    subject = SUBJECTS[name]
    path = folder / f"{name}{subject.suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (subject.write or partial(export, name))(path)
    return path
