"""Run every experiment. Each writes its archive and report under out/."""

import pkgutil
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(__file__).parent


def _is_script(module: pkgutil.ModuleInfo) -> bool:
    if module.ispkg:
        return module.name != "benchmarks" and (FOLDER / module.name / "__main__.py").exists()
    source = (FOLDER / f"{module.name}.py").read_text()
    return module.name != "__main__" and '__name__ == "__main__"' in source


failed, seconds = [], {}
for module in filter(_is_script, pkgutil.iter_modules([str(FOLDER)])):
    print(f"\n== {module.name} ==", flush=True)
    start = time.monotonic()
    if subprocess.run([sys.executable, "-m", f"experiments.{module.name}"]).returncode:
        failed.append(module.name)
    seconds[module.name] = time.monotonic() - start
print(f"\nSeconds: {', '.join(f'{name} {taken:.0f}' for name, taken in seconds.items())}.")
print("The reports are under out/.")
sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)
