"""`make bench`: both papers' jobs beside their peers. The other scripts here run by themselves."""

import subprocess
import sys
from pathlib import Path

for script, *arguments in (["paper1.py"], ["ricci.py", "orcut", "grc", "expm"]):
    subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
