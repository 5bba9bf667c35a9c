"""Download a file from the Hugging Face Hub, with no token and no telemetry."""

import os

from daskfacesr.console import log
from daskfacesr.errors import Refused


def download(what: str, repository: str, file: str, way_out: str, commit: str = "main") -> str:
    """Return the file's path. It is fetched once, and then found in the hub's cache."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read once, by the import below
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(path := try_to_load_from_cache(repository, file, revision=commit), str):
        return path
    log.info("Downloading %s once, from %s on the model hub.", what, repository)
    try:
        return hf_hub_download(repository, file, revision=commit, token=False)
    except Exception as error:  # those of the hub and of its HTTP client share no base class
        raise Refused(
            f"The download of {what} from {repository} failed ({type(error).__name__}). "
            f"Try again, or {way_out}."
        ) from error
