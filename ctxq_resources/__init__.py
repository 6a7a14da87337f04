"""What touches the world: models, storage and machines."""

import os

# Before any Hugging Face library is imported, since they read these once.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
