"""What the examples that use a published model share: finding its folder, and its tokenizer."""

from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

TOKENIZER_FILES = "tokenizer*", "special_tokens_map.json", "chat_template.jinja"


def folder_of(model: str) -> Path:
    """A folder with the model's files: the one that was named, or a download from the hub."""
    if not (folder := Path(model).expanduser()).is_dir():
        wanted = ["config.json", "model*.safetensors*", *TOKENIZER_FILES]
        try:
            folder = Path(snapshot_download(model, allow_patterns=wanted))
        except (OSError, ValueError) as error:
            raise OSError(f"{model} is no folder, and the hub did not give it: {error}") from None
    if missing := [x for x in ("config.json", "tokenizer.json") if not (folder / x).is_file()]:
        raise FileNotFoundError(f"the folder {model} lacks {', '.join(missing)}.")
    return folder


def read_tokenizer(folder: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # The library raises nothing more specific.
        raise ValueError(f"{folder / 'tokenizer.json'} is not a tokenizer: {error}.") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
