"""Train the adapter, unless it is there already, and compare it with the model that it came from."""

import subprocess
import sys
from pathlib import Path

from train import train

HERE = Path(__file__).parent

if __name__ == "__main__":
    if not (HERE / "adapter" / "adapter_config.json").exists():
        train(HERE / "adapter")
    sys.exit(subprocess.call([sys.executable, "-m", "ctxq_assets.cli", "run", str(HERE / "study.yaml")]))
