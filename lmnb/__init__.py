"""From raw text to a trained language model, in notebooks that are also the library."""

import sys
import warnings
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


# tqdm says this when transformers imports it in a kernel without ipywidgets, which lmnb's progress does not need.
warnings.filterwarnings("ignore", "IProgress not found")

# Each name loads its module on first use, so `import lmnb` does not wait for torch.
_HOMES = {
    "BlockDataset": "dataset.blocks",
    "BlockStream": "dataset.blocks",
    "Corpus": "packing.corpus",
    "DenoisingCollator": "dataset.denoising",
    "LmnbError": "errors",
    "MaskingCollator": "dataset.masking",
    "Objective": "objectives.objective",
    "Run": "training.run",
    "Tokenizer": "tokenization.tokenizer",
    "compare": "stages.sweeping",
    "evaluate": "stages.evaluating",
    "export": "stages.exporting",
    "fetch": "stages.fetching",
    "generate": "stages.generating",
    "load_tokenizer": "tokenization.loading",
    "predict": "stages.predicting",
    "prepare": "stages.preparation",
    "prepare_labelled": "stages.labelling",
    "preview": "stages.previewing",
    "reproduce": "stages.reproducing",
    "sweep": "stages.sweeping",
    "train": "stages.training",
    "train_tokenizer": "stages.tokenizing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("lmnb.provenance").VERSION
    if name not in _HOMES:
        raise AttributeError(f"module 'lmnb' has no attribute {name!r}")
    if (home := f"lmnb.{_HOMES[name]}") not in sys.modules:
        signals = import_module("lmnb.signals")
        with signals.stoppable(), signals.deferred_signals():  # a half-imported torch cannot be imported again
            import_module(home)
    return getattr(import_module(home), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# Paths that a release told users to import, or that its objectives import, since users copy those.
_MOVED = {
    "dataset.batches": ["dataset.blocks"],
    "dataset.examples": ["dataset.labelled_rows"],
    "dataset.mixture": ["dataset.sampling"],
    "hub": ["hub_access", "presets", "progress"],
    "settings": ["config"],
    "text.reading": ["text.sources"],
    "tokenization.sampling": ["tokenization.training"],
    "training.apart": ["objectives.document_masking"],
    "training.causal": ["objectives.causal"],
    "training.classify": ["objectives.classification"],
    "training.head": ["objectives.chunked_loss"],
    "training.mixing": ["dataset.splits"],
    "training.mlm": ["objectives.masked"],
    "training.models": ["models.loading"],
    "training.objective": ["objectives.objective"],
    "training.plan": ["dataset.sampling"],
    "training.rows": ["dataset.splits"],
    "training.seq2seq": ["objectives.seq2seq"],
    "training.stopping": ["signals"],
    "training.text": ["dataset.splits"],
}
_RENAMED = {
    "Apart": "DocumentMask",
    "LengthPlan": "LengthGroupedSampler",
    "Mix": "MixedData",
    "MixPlan": "MixtureSampler",
    "Plan": "Sampler",
    "Rows": "LabelledData",
    "Text": "TokenData",
    "keeping_apart": "document_mask_for",
}


class _Forwarder:
    "Makes the modules of `_MOVED` when they are imported. Each keeps its old name, which may be part of an identity."

    def find_spec(self, name: str, *place: Any) -> ModuleSpec | None:
        moved = name.startswith("lmnb.") and name.removeprefix("lmnb.") in _MOVED
        return ModuleSpec(name, self) if moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        homes = (import_module(f"lmnb.{home}") for home in _MOVED[module.__name__.removeprefix("lmnb.")])
        names = {name: value for home in homes for name, value in vars(home).items() if not name.startswith("__")}
        vars(module).update(names | {old: names[new] for old, new in _RENAMED.items() if new in names})


sys.meta_path.append(_Forwarder())
