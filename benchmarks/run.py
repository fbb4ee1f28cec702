"""`make bench`: the papers' jobs beside their peers, and hard shapes. Other scripts run alone."""

import subprocess
import sys
from pathlib import Path

for script, *arguments in (
    ["paper1.py"],
    ["labels.py"],
    ["ricci.py", "orcut", "grc", "expm"],
    ["subjects.py"],
    ["growth.py"],
    ["nightly.py"],
    ["similarity.py"],
):
    subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
